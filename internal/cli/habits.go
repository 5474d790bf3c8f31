package cli

import "github.com/spf13/cobra"

const (
	skipThePrompt = "--auto-approve skips the question."
	stdinIsPassed = "Stdin is always passed on, and -t gives a terminal. `sbx shell NAME` opens a shell."
	detachInFull  = "--detach leaves the command running."
)

// habits answers what people type after Terraform, Compose and Docker, where
// the nearest spelling would mislead. A key is a command and the word or flag
// that it does not know.
var habits = map[string]string{
	"sbx build":        "`sbx apply` builds whatever a sandbox needs.",
	"sbx force-unlock": "There is no need: a lock ends with the sbx that holds it.",
	"sbx import":       "sbx manages only the sandboxes that it made.",
	"sbx refresh":      "`sbx plan` and `sbx ls` always look at what exists.",
	"sbx restart":      "Run `sbx stop NAME`, then `sbx start NAME`.",
	"sbx taint":        "`sbx apply --replace NAME` makes a sandbox again.",
	"sbx workspace":    "--instance KEY chooses an independent copy of the project.",
	"sbx state list":   "`sbx ls` lists the sandboxes.",
	"sbx state show":   "`sbx show NAME` describes a sandbox.",

	"sbx apply -d":      "Sandboxes always run on after sbx has exited.",
	"sbx apply -y":      skipThePrompt,
	"sbx apply --yes":   skipThePrompt,
	"sbx destroy -y":    skipThePrompt,
	"sbx destroy --yes": skipThePrompt,
	"sbx exec -d":       detachInFull,
	"sbx exec -i":       stdinIsPassed,
	"sbx run -d":        detachInFull,
	"sbx run -i":        stdinIsPassed,
	"sbx run --rm":      "Leave it out: a run cleans up after itself.",
}

func habit(cmd *cobra.Command, given string) string { return habits[cmd.CommandPath()+" "+given] }
