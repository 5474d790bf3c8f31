package conformance_test

import (
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/sbx-provisioner/sbx/conformance"
	"github.com/sbx-provisioner/sbx/internal/rig"
)

// Each fault is localproc with one thing wrong, the check that must catch it, and a part
// of the reason that the check must give.
var faults = []struct{ fault, check, reason string }{
	{"recreates", "lifecycle/create-is-idempotent", "kept"},
	{"hides-denials", "owner/destroy-is-denied", `expected the error "denied", got success`},
	{"omits-stopped", "stop/is-reported", "the owner's sandboxes"},
	{"kills-only-the-shell", "process/kill-takes-the-tree", "still grow"},
	{"leaks-its-environment", "env/host-does-not-leak", "clean environment"},
	{"reads-death-as-success", "lifecycle/destroy-ends-commands", `expected the error "died", got success`},
	{"truncates-before-writing", "files/cut-write-keeps-the-old", `the size of "file"`},
	{"writes-by-renaming", "files/write-keeps-hard-links", `the size of "twin"`},
	{"writes-by-renaming", "files/write-obeys-the-mode", "WriteFile"},
	{"removes-by-path", "files/remove-deep-tree", "Remove: expected success"},
	{"destroys-by-path", "files/deep-tree-is-destroyed", "file name too long"},
	{"carries-few-connections", "allowlist/carries-despite-a-silent-server", "expected the proxy to carry"},
	{"cuts-all-on-update", "capability/network.reload", `echoes after the update: expected "true"`},
	{"ignores-the-path", "capability/workspace.path", "the workspace's path"},
	{"ignores-names", "capability/names", "the names"},
	{"publishes-nothing", "capability/port.host_ip", "whether the port has an endpoint"},
	{"intercepts-nothing", "capability/network.transparent", "expected the proxy to carry"},
	{"loses-its-log", "allowlist/logs-what-it-decides", "the log"},
	{"takes-the-wildcard-for-all", "allowlist/wildcard-is-public-names", "to be refused with a 403"},
	{"keeper-does-nothing", "credentials/reach-their-host", "to bring the server the value"},
	{"keeper-ignores-hosts", "credentials/keep-to-hosts", "to get no value"},
	{"keeper-ignores-methods", "credentials/keep-to-methods-and-paths", "expected DELETE"},
	{"keeper-ignores-paths", "credentials/keep-to-methods-and-paths", "/admin, in a tunnel, to be refused"},
	{"keeper-needs-no-tls", "credentials/need-verified-tls", "expected GET http://"},
	{"keeper-trusts-any-certificate", "credentials/need-verified-tls", "in a tunnel, to get no value"},
	{"keeper-hides-only-whole-headers", "credentials/are-not-echoed", "to lack the value"},
	{"keeper-ignores-owners", "credentials/change-in-place", "to bring the server the value"},
	{"keeper-never-rotates", "credentials/change-in-place", "after a rotation"},
	{"keeper-never-withdraws", "credentials/change-in-place", "after a withdrawal"},
	{"keeper-fills-in-variables", "credentials/stay-outside", "it is in the sandbox's variables"},
	{"keeper-passes-values-as-arguments", "credentials/stay-outside", "it is in the sandbox's processes"},
	{"keeper-writes-values-inside", "credentials/stay-outside", "it is in the sandbox's files"},
	{"keeper-saves-values", "credentials/are-in-no-answer", "saved-values"},
	{"keeper-logs-values", "credentials/are-in-no-answer", "it is in the plugin's log"},
	{"keeper-notes-values", "credentials/are-in-no-answer", "it is in the answer to Inspect"},
	{"opens-the-network", "network/none", "a TCP connection reached it"},
	{"opens-the-network", "allowlist/is-the-only-route", "a TCP connection reached it"},
	{"ignores-the-level", "level/readonly", "it wrote there"},
	{"ignores-limits", "limits/memory", "but it succeeded"},
	{"ignores-limits", "limits/pids", "but it succeeded"},
	{"drops-guards", "mount/hides", "cat secret"},
	{"drops-guards", "mount/protects", "but it succeeded"},
	{"spares-processes", "seal/kill-all", "still grow"},
	{"copies-nothing", "snapshot/keeps-files", "ReadDir"},
	{"retakes-snapshots", "snapshot/is-idempotent-and-owned", `expected "first", got "second"`},
	{"holds-no-processes", "snapshot/is-of-one-moment", "out of step:"},
	{"resumes-every-process", "snapshot/is-of-one-moment", "stopped to stay so"},
	{"hands-down-secrets", "snapshot/holds-no-secrets", "Exec with the secret in the copy"},
	{"surveys-no-dotfiles", "survey/lists-as-read-dir-does", "the entries of dir"},
	{"digests-names", "survey/digests-are-of-the-content", "the digest of"},
	{"cuts-contents-short", "survey/contents-are-whole", "the digest of the content of"},
	{"stamps-by-size-and-time", "survey/stamps-follow-the-content", "expected another stamp"},
	{"starts-to-read", "stopped-files/are-as-they-were", "the status, cause and expiry during a read"},
	{"reads-from-the-host", "stopped-files/are-as-they-were", "an answer once it has stopped"},
	{"reads-from-the-host", "stopped-files/keep-the-guards", "nothing in a hidden file"},
	{"gives-up-expired-files", "stopped-files/outlast-expiry", `got the error "died"`},
	{"ignores-owners", "stopped-files/are-owned", `expected the error "died", got success`},
	{"reads-an-outage-as-death", "outage/files-are-not-gone", `got the error "died"`},
	{"ignores-its-host", "plugin/exits-with-its-host", "still ran"},
	{"duplicates-on-retry", "lifecycle/create-is-idempotent", "the backend id"},
	{"trusts-the-backend-id", "lifecycle/backend-id-is-a-hint", `got the error "not_found"`},
	{"remembers-only-in-memory", "recovery/killed-plugin-is-resumed", `Inspect: expected success, got the error "not_found"`},
	{"ignores-owners", "owner/others-are-unseen", `expected the error "not_found", got success`},
	{"reads-an-outage-as-gone", "outage/is-not-gone", `Inspect: expected the error "unavailable", got the error "not_found"`},
	{"reads-an-outage-as-empty", "outage/is-not-gone", `List: expected the error "unavailable", got success`},
	{"reads-an-outage-as-death", "outage/is-not-death", `got the error "died"`},
	{"reads-an-outage-as-destroyed", "outage/destroy-is-no-success", `expected the error "unavailable", got success`},
	{"waits-for-a-frozen-guest", "frozen/calls-return", "to return, but it had not"},
	{"reads-a-freeze-as-death", "frozen/calls-return", `expected the error "unavailable", got the error "died"`},
	{"lists-through-the-guest", "frozen/is-listed-and-destroyed", `List: expected success, got the error "unavailable"`},
	{"destroys-through-the-guest", "frozen/is-listed-and-destroyed", `Destroy: expected success, got the error "unavailable"`},
	{"disowns-half-made-sandboxes", "recovery/killed-create-converges", `got the error "denied"`},
	{"pastes-variables-into-snippets", "code/values-are-literal", "SyntaxError"},
	{"starts-its-interpreter-once", "code/works-after-a-restart", "Interpret after the restart"},
	{"keeps-services-through-a-stop", "service/ends-with-its-sandbox", "the services"},
	{"copies-job-journals", "snapshot/leaves-processes-behind", "/journal"},
	{"labels-with-secrets", "secrets/are-in-no-record", "it is in the backend's records"},
	{"logs-secrets", "secrets/are-in-no-log", "it is in the plugin's log"},
	{"notes-secrets", "secrets/are-in-no-answer", "it is in the answer to Inspect"},
	{"shows-its-key", "secrets/are-in-no-answer", "the setting key to stay in memory, but it is in the answer to Probe"},
	{"passes-secrets-as-arguments", "secrets/are-in-no-arguments", "it is in the arguments of a process"},
	{"saves-secrets", "secrets/are-not-written-down", "saved-secrets"},
	{"runs-one-command-at-a-time", "exec/concurrent-commands", "busy"},
	{"merges-streams", "streams/are-separate", "stdout: expected"},
	{"drops-late-output", "streams/late-output-is-delivered", "the child's output"},
	{"drops-late-output", "job/keeps-late-output", "the child's output"},
	{"drops-late-output", "terminal/late-output-is-delivered", "the child's output"},
	{"never-merges", "streams/merge-in-order", "stdout: expected"},
	{"never-pauses", "process/pauses-and-continues", "during a pause"},
	{"gives-streams-no-names", "streams/open-by-name", "expected status 0"},
	{"gives-streams-no-names", "terminal/opens-by-name", "the output"},
	{"gives-streams-no-names", "streams/null-can-be-touched", "expected status 0"},
	{"drops-colours", "terminal/keeps-variables", "the variables"},
	{"hides-failed-writes", "files/write-to-hosts", `expected the error "denied", got success`},
	{"updates-nothing", "seal/writable-to-readonly", "it wrote there"},
	{"loses-service-exit-codes", "service/reports-its-end", "the exit code of a service"},
	{"kills-services-unasked", "service/stop-takes-the-tree", "farewell"},
	{"never-restarts-services", "service/restarts-on-failure", "the last exit code"},
	{"starts-services-anywhere", "service/has-its-own-setting", "what the service has"},
	{"wipes-service-data", "service/keeps-its-data", "the run after a restart"},
	{"shares-processes-with-services", "capability/service.isolation", "the processes that the service sees"},
	{"closes-caches", "cache/is-writable-by-its-users", "to be able to write to the cache"},
	{"mounts-no-caches", "cache/is-shared-and-kept", "expected status 0"},
	{"pretends-to-remove-caches", "cache/is-shared-and-kept", `expected the error "denied", got success`},
	{"replays-jobs-from-the-start", "job/journal-is-bounded", "offset"},
	{"loses-job-exit-codes", "job/outlives-its-plugin", "expected the job to end with 3"},
	{"loses-job-exit-codes", "job/terminal-outlives-clients", "the job: expected"},
	{"loses-job-exit-codes", "job/terminal-ignores-a-stall", "the exit code"},
	{"dials-the-next-port", "port/lasts-as-its-sandbox", "127.0.0.1:"},
	{"dials-the-next-port", "port/outlasts-a-seal", "127.0.0.1:"},
	{"drops-half-closes", "capability/forward", ": expected "},
	{"ignores-lifetimes", "capability/lifecycle.ttl", "whether Inspect gives an expiry"},
	{"doubles-the-ttl", "lifetime/is-reported", "expected it to expire about 50m"},
	{"expires-while-in-use", "job/is-use", "died"},
}

func TestEachFaultFailsItsCheck(t *testing.T) {
	if testing.Short() {
		t.Skip("runs a check for each fault")
	}
	t.Parallel()
	var names []string
	for _, c := range faults {
		names = append(names, regexp.QuoteMeta(c.check))
	}
	unbroken := target(t, "none")
	control := sync.OnceValues(func() (conformance.Report, error) {
		return conformance.Run(t.Context(), unbroken, conformance.Options{Match: regexp.MustCompile("^(" + strings.Join(names, "|") + ")$")})
	})
	for _, c := range faults {
		t.Run(c.fault, func(t *testing.T) {
			t.Parallel()
			got := runOne(t, c.fault, c.check)
			report, err := control()
			if err != nil {
				t.Fatal(err)
			}
			sound := report.Results[slices.IndexFunc(report.Results, func(r conformance.Result) bool { return r.Name == c.check })]
			if sound.Status == conformance.StatusSkip {
				rig.Skip(t, c.check, sound.Reason)
			} else if sound.Status != conformance.StatusPass {
				t.Fatalf("without the fault: %+v", sound)
			}
			if got.Status != conformance.StatusFail || !strings.Contains(got.Reason, c.reason) {
				t.Errorf("got %+v, want a failure that mentions %q", got, c.reason)
			}
		})
	}
}
