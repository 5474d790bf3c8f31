// Package sdk is the contract between sbx and its backend plugins.
//
// A plugin is a program named sbx-plugin-NAME that passes a [Plugin] to [Serve]. sbx
// starts it for one command and ends it afterwards, while its sandboxes keep running.
// `sbx plugin new NAME` writes a working plugin to start from.
//
// # What to write
//
// A [Plugin] describes its settings with a [Schema], and binds them to a
// [Backend]. A backend has six methods, which sbx calls like this:
//
//	sbx plan      Probe, then Inspect or List
//	sbx apply     the same, then Create, and Connect for files and setup
//	sbx exec      Connect
//	sbx destroy   Destroy
//
// Connect returns a [Runtime], for commands and files. Few plugins implement one. The
// guest, in package [github.com/sbx-provisioner/sbx/sdk/guest], is a Runtime that runs
// inside the sandbox. A backend starts it, opens a byte stream to it, and passes that
// stream to [DialGuest]. For sandboxes on sbx's own machine, package
// [github.com/sbx-provisioner/sbx/sdk/local] does all of that, and for a machine that
// can run a command, [github.com/sbx-provisioner/sbx/sdk/remote].
//
// # Four rules
//
// Keep nothing only in memory. Every method may be called concurrently, from several
// processes, and any of them may be killed. sbx picks a sandbox's id before creating it,
// so label every resource with the [Ref] and look it up by that label.
//
// Distinguish "gone" from "unknown". sbx replaces a sandbox that is [CodeNotFound], and
// retries after [CodeUnavailable]. [Errorf] gives an error its code.
//
// Declare only what you enforce. Probe lists each [Capability] that works on this host,
// and the SDK refuses a request that needs any other.
//
// Trust nothing that comes from inside a sandbox, and never store a secret.
//
// # Optional features
//
// Each of these is optional. Most go with a capability that Probe declares.
//
//   - [Reviewer] validates and normalises settings at plan time.
//   - [Stopper] and [Updater] keep a sandbox's files where sbx would replace it.
//   - [Snapshotter] and [CacheKeeper] keep files beyond one sandbox.
//   - [Waiter] avoids polling, and [Collector] finds garbage for `sbx gc`.
//   - [SupportedByGateway] gives allowlists, ports and links to a backend that
//     uses the guest.
//   - [Lifetime] ends a sandbox with no sbx running. [Host.Remote] and
//     [LeaseExtender] keep the sandbox of an `sbx run` alive while sbx's machine sleeps.
//
// Workspace sync, setup steps, hooks and exec rules are built by sbx on these
// calls, so no plugin has code for them.
//
// # Testing
//
// Package [github.com/sbx-provisioner/sbx/conformance] and `sbx plugin test`
// check a plugin against all of this. [Launch] starts one as sbx does, for tests
// of your own.
package sdk
