package e2b

import (
	"context"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sbx-provisioner/sbx/sdk"
)

// restoreTimeout bounds the wait for a kernel that ignores an interrupt.
const restoreTimeout = 5 * time.Second

// evaluate runs a snippet between a cell that sets its variables and one that unsets them. E2B's
// own env_vars are pasted, unescaped, into the snippet's cell, where they break it, shift its line
// numbers and appear in its tracebacks.
func (i interpreter) evaluate(ctx context.Context, k kernel, env map[string]string, req sdk.InterpretRequest) (sdk.Evaluation, error) {
	d := dialects[req.Language] // Interpret has checked it
	defer func() {
		timeout := restoreTimeout
		if ctx.Err() != nil {
			timeout = time.Second
		}
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), timeout)
		defer cancel()
		_, _ = i.execute(ctx, k, d.cell(nil, 0), io.Discard, io.Discard) // or else the next snippet's first cell does it
	}()
	var printed sdk.Excerpt
	setting, err := i.execute(ctx, k, d.cell(env, 1), &printed, io.Discard)
	if err != nil {
		return sdk.Evaluation{}, err
	}
	if setting.Error != nil {
		// The rest of it may quote a secret.
		return sdk.Evaluation{}, fmt.Errorf("setting the snippet's variables: the kernel raised %.100q", setting.Error.Name)
	}
	evaluation, err := i.execute(ctx, k, req.Source, req.Stdout, req.Stderr)
	// The kernel's own count includes sbx's cells.
	if count, unreadable := strconv.Atoi(strings.TrimSpace(printed.String())); err == nil && unreadable == nil {
		evaluation.ExecutionCount = count
	}
	return evaluation, err
}

// A dialect writes the cell that sets variables in one language. Each such cell first undoes the
// previous one, so a cell with no variables restores the kernel's environment. It also adds a step
// to a count of snippets, and prints the count.
type dialect struct {
	format string // takes the entries, then the step
	entry  func(name, value string) string
}

func (d dialect) cell(env map[string]string, step int) string {
	var entries strings.Builder
	for _, name := range slices.Sorted(maps.Keys(env)) {
		entries.WriteString(d.entry(name, env[name]))
	}
	return fmt.Sprintf(d.format, entries.String(), step)
}

var dialects = map[string]dialect{
	"python":     {pythonCell, pairs(`b"%s": b"%s", `, inOctal)},
	"javascript": {javascriptCell, javascriptEntry},
	"typescript": {javascriptCell, javascriptEntry},
	"r":          {rCell, pairs(`, "%s" = "%s"`, inOctal)},
	"java":       {javaCell, pairs(`"%s", "%s", `, inOctal)},
	"bash":       {bashCell, bashEntry},
}

var javascriptEntry = pairs(`["%s", Buffer.from("%s", "latin1").toString()], `, inHex)

func pairs(format string, quote func(string) string) func(name, value string) string {
	return func(name, value string) string { return fmt.Sprintf(format, quote(name), quote(value)) }
}

// These cells define no name that a snippet can see, and use none that it may have redefined.
const (
	pythonCell = `__import__("builtins").exec(r"""
import os
count, hidden = getattr(os, "_sbx", (0, {}))
for name, value in hidden.items():
    os.environb.pop(name, None)
    if value is not None:
        os.environb[name] = value
added = {%s}
os._sbx = count + %d, {name: os.environb.get(name) for name in added}
os.environb.update(added)
print(os._sbx[0])
""", {})`

	javascriptCell = `void ((added) => {
  const { process, console } = globalThis, [count, hidden] = process["_sbx"] || [0, []];
  for (const [name, value] of hidden) {
    if (value === undefined) delete process.env[name];
    else process.env[name] = value;
  }
  process["_sbx"] = [count + %[2]d, added.map(([name]) => [name, process.env[name]])];
  for (const [name, value] of added) process.env[name] = value;
  console.log("" + process["_sbx"][0]);
})([%[1]s]);`

	rCell = `base::local({
  hidden <- getOption("sbx.hidden", character())
  Sys.unsetenv(as.character(names(hidden)))
  if (any(!is.na(hidden))) do.call(Sys.setenv, as.list(hidden[!is.na(hidden)]))
  added <- c(character()%s)
  options(sbx.count = getOption("sbx.count", 0L) + %dL, sbx.hidden = if (length(added)) Sys.getenv(names(added), NA, names = TRUE))
  if (length(added)) do.call(Sys.setenv, as.list(added))
  cat(getOption("sbx.count"))
}, envir = base::new.env(parent = base::baseenv()))`

	// A JVM cannot change its environment, so E2B gives Java properties instead.
	javaCell = `{
  String[] added = {%s};
  java.util.Properties all = System.getProperties();
  for (String key : all.stringPropertyNames()) {
    if (key.startsWith("sbx.unset.")) { all.remove(key); all.remove(key.substring(10)); }
    if (key.startsWith("sbx.hidden.")) all.put(key.substring(11), all.remove(key));
  }
  for (int i = 0; i < added.length; i += 2) {
    Object old = all.put(added[i], new String(added[i + 1].getBytes(java.nio.charset.StandardCharsets.ISO_8859_1), java.nio.charset.StandardCharsets.UTF_8));
    all.put((old == null ? "sbx.unset." : "sbx.hidden.") + added[i], old == null ? "" : old);
  }
  all.put("sbx.count", "" + (Integer.getInteger("sbx.count", 0) + %d));
  System.out.println(all.get("sbx.count"));
}`

	bashCell = `eval "${__sbx_undo-}"; __sbx_undo=
%secho $((__sbx_count = ${__sbx_count-0} + %d))`
)

var bashName = regexp.MustCompile(`^[A-Za-z_]\w*$`)

// bashEntry leaves out a name that bash cannot export.
func bashEntry(name, value string) string {
	if !bashName.MatchString(name) {
		return ""
	}
	return fmt.Sprintf(`__sbx_undo+="unset %[1]s; ${%[1]s+export %[1]s=${%[1]s@Q};}"; export %[1]s=$'%[2]s'`+"\n", name, inOctal(value))
}

func inOctal(text string) string { return escape(text, `\%03o`, isPlain) }
func inHex(text string) string   { return escape(text, `\x%02x`, isPlain) }

// isPlain reports whether a byte means the same between any language's quotes.
func isPlain(b byte) bool {
	return 'a' <= b && b <= 'z' || 'A' <= b && b <= 'Z' || '0' <= b && b <= '9' || strings.IndexByte("_-./:", b) >= 0
}
