package toolchains

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/sbx-provisioner/sbx/internal/rig"
)

// pinPlugins gives the Java project the versions of Maven's plugins that this machine has for the mirror.
func pinPlugins(t *testing.T, pom string) {
	var plugins strings.Builder
	for _, name := range []string{"maven-resources-plugin", "maven-compiler-plugin", "maven-surefire-plugin"} {
		jars, _ := filepath.Glob("/usr/share/maven-repo/org/apache/maven/plugins/" + name + "/*/*.jar")
		if len(jars) == 0 {
			rig.Skip(t, "init", name+" is not installed")
		}
		plugins.WriteString("<plugin><artifactId>" + name + "</artifactId><version>" + filepath.Base(filepath.Dir(jars[0])) + "</version></plugin>")
	}
	content := strings.Replace(output(t, "cat", pom), "<plugins/>", "<plugins>"+plugins.String()+"</plugins>", 1)
	check(t, os.WriteFile(pom, []byte(content), 0o644))
}

func TestInitThenRun(t *testing.T) {
	m := newUsersMachine(t)
	projects := m.home() + "/original/projects/"
	pinPlugins(t, projects+"java/pom.xml")
	if _, err := os.Stat("/usr/lib/python3/dist-packages/pytest"); err != nil {
		rig.Skip(t, "init", "python3-pytest is not installed")
	}
	user := m.onNetwork(t, "projects", "python3", "mirror.py")(userID)
	output(t, user.with("cp", "-R", projects+"home/.", m.home())...)

	for language, passed := range map[string]string{
		"go": `ok\s+example.com/app`, "node": `pass 1`, "python": `1 passed`, "rust": `ok. 1 passed`, "java": `Tests run: 1, Failures: 0, Errors: 0`,
	} {
		t.Run(language, func(t *testing.T) {
			t.Parallel()
			dir := projects + language
			sbx := user.with("env", "-C", dir, "SBX_HOME="+dir+".state", m.sbx())
			downloads := func() int { return strings.Count("\n"+output(t, "cat", m.home()+"/requests"), "\n/"+language+"/") }

			output(t, sbx.with("init")...)
			written := output(t, "cat", dir+"/sbx.hcl")
			if t.Log(written); strings.Contains(written, "open-sesame") {
				t.Error("the file has the user's login")
			}
			if printed := output(t, sbx.with("run", "dev")...); !regexp.MustCompile(passed).MatchString(printed) {
				t.Errorf("no test passed:\n%s", printed)
			}
			first := downloads()

			// An edit of the code needs no setup, and a command cannot reach the mirror.
			check(t, os.WriteFile(dir+"/edit", []byte("seen "), 0o644))
			reach := "cat edit; curl --silent http://mirror.example.com/" + language + "/; echo $?"
			wantText(t, "an edit, and curl's code", output(t, sbx.with("run", "dev", "-c", reach)...), "seen 6\n")
			if second := downloads(); first == 0 || second != first {
				t.Errorf("the first run asked the mirror %d times, and the second %d times", first, second-first)
			}
			wantText(t, "the same on the host", output(t, user.with("env", "-C", dir, "sh", "-c", reach)...), "seen 0\n")
			wantText(t, "what the tests left, as saved work", output(t, sbx.with("recover", "ls", "--json")...), `{"format":1,"saved":[]}`+"\n")
		})
	}
}
