// Package process runs sandboxes with no daemon and no root: in Linux's user, mount,
// pid, net, ipc and uts namespaces, under Landlock, seccomp and no_new_privs.
//
// Each sandbox's first process is package child. An applied sandbox also has a
// supervisor outside, which is this program again. A project's folder holds:
//
//	record-N                    the last two records
//	volumes/NAME/data           a volume, beside volume.json
//	sandboxes/ID/sandbox.json   what was asked for, without any secret
//	sandboxes/ID/status.json    what the supervisor last saw
//	sandboxes/ID/alive          locked for as long as the supervisor lives, so no PID is ever trusted
//	sandboxes/ID/*.sock, log*   the supervisor's and the first process's sockets, and the output
//	sandboxes/ID/upper, work    what was written to a writable root
package process
