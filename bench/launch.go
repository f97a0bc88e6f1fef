//go:build linux

package main

import (
	"os"
	"strings"
	"time"
)

// bubblewrap returns a command line with the same namespaces as a bare sandbox. With etc, it also has the same parts of /etc.
func bubblewrap(etc []string) []string {
	args := strings.Fields("bwrap --unshare-all --die-with-parent --clearenv --cap-drop ALL --ro-bind /usr /usr --proc /proc --dev /dev --tmpfs /tmp")
	for _, folder := range []string{"/bin", "/sbin", "/lib", "/lib64"} {
		if to, err := os.Readlink(folder); err == nil {
			args = append(args, "--symlink", to, folder)
		} else {
			args = append(args, "--ro-bind-try", folder, folder)
		}
	}
	if etc != nil {
		args = append(args, "--tmpfs", os.Getenv("HOME"))
	}
	for _, path := range etc {
		args = append(args, "--ro-bind", path, path)
	}
	return append(args, "/usr/bin/true")
}

// compareLaunch times one sandboxed true, as a whole process, with the tools taking turns.
func compareLaunch(b bench) error {
	dir := b.dir
	const config = "project { name = \"bench-launch\" }\nsandbox \"default\" {\n  on_demand = true\n  limits { memory = \"256MiB\" }\n}\n"
	if err := write(dir+"/main.sf.hcl", config); err != nil {
		return err
	}
	seen, err := measure(dir, "sandform", "run", "--", "awk", `$2 ~ "^/etc/" { print $2 }`, "/proc/mounts")
	if err != nil {
		return err
	}
	const firejail = "firejail --quiet --noprofile --net=none --private --private-tmp --private-dev --caps.drop=all --nonewprivs --seccomp true"
	contenders := []struct {
		name   string
		args   []string
		target target
	}{
		{"", strings.Fields("sandform-static run -- true"), nil},
		{"bubblewrap with the same files", bubblewrap(strings.Fields(seen.output)), within(2.5)},
		{"bubblewrap with only /usr", bubblewrap(nil), within(2.5)},
		{"firejail", strings.Fields(firejail), faster(3)},
		{"sandbox-runtime", strings.Fields("srt true"), faster(20)},
		{"Sandform from a plain `go build`", strings.Fields("sandform run -- true"), nil},
	}
	times := make([][]float64, len(contenders))
	for range 4 * b.rounds * b.plans {
		for i, contender := range contenders {
			time.Sleep(30 * time.Millisecond) // for the kernel to tidy up after the last one
			s, err := measure(dir, contender.args...)
			if err != nil {
				return err
			}
			times[i] = append(times[i], s.milliseconds)
		}
	}
	for i, contender := range contenders[1:] {
		b.report(row{"`run -- true`, from `scripts/build`", milliseconds, median(times[0]), contender.name, median(times[i+1]), contender.target})
	}
	return nil
}
