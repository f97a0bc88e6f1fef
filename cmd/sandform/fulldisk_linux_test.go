package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// TestFullDisk fills each place that Sandform writes to. A command must work or say why not, spoil no file, and lose no data.
func TestFullDisk(t *testing.T) {
	if os.Getuid() != 0 {
		t.Skip("only root can mount a small disk")
	}
	t.Parallel()
	save, learn := []string{"plan", "-out=saved"}, []string{"run", "learner", "-learn", "--", "cat", "DIR/context/app/000"}
	for runtime, places := range map[*driver][]string{dockerDriver: {"project", "cache"}, processDriver: nil, jsDriver: nil} {
		t.Run(runtime.name, func(t *testing.T) {
			t.Parallel()
			configs, store, requireIntact := []string{"apply", "build", "learn"}, storeData, requireData
			commands := [][]string{save, learn, applyArgs}
			if runtime == jsDriver {
				configs, store, requireIntact = []string{"heaps"}, fillHeap, func(v *victim) { v.expect("0", "eval", "keeper", count) }
				commands = [][]string{save, {"eval", "keeper", "ballast.reverse(); 0"}, {"snapshot", "keeper", "-out=out.snap"}, applyArgs}
			}
			v := newVictim(t, runtime, configs...)
			disks := map[string]string{"project": v.dir, "cache": v.cache, "state": t.TempDir(), "temporary": v.temp}
			v.env = append(v.env, "XDG_STATE_HOME="+disks["state"])
			for _, dir := range disks {
				moveToSmallDisk(v, dir)
			}
			v.check(os.Chmod(filepath.Dir(v.dir), 0o755))
			writeContext(v, 0)
			v.succeed(applyArgs...)
			store(v)
			v.succeed(save...)
			if places == nil {
				places = []string{"project", "cache", "temporary", "state", "state", "state"}
			}
			config, refusals := v.read("main.sf.hcl"), 0
			for i, place := range places {
				spare := int64(max(i-3, 0) * (1 + v.random.IntN(12)) * os.Getpagesize())
				v.want(i + 1)
				v.write("main.sf.hcl", config)
				writeContext(v, i+1)
				free := fill(v, disks[place], spare)
				for _, args := range commands {
					v.step = fmt.Sprintf("%s, with %d bytes left on the disk of the %s", args[0], spare, place)
					if !survivesFullDisk(v, args) {
						refusals++
					}
				}
				free()
				v.converge()
				requireIntact(v)
				v.succeed("show", "saved")
				if left := slices.DeleteFunc(v.files(disks["state"]), func(line string) bool { return !strings.HasPrefix(line, "temporary") }); len(left) > 0 {
					t.Fatalf("it left %q", left)
				}
			}
			if refusals < 2 {
				t.Errorf("only %d commands met a full disk", refusals)
			}
			v.succeed("destroy", "-auto-approve", "-destroy-data")
		})
	}
}

// survivesFullDisk reports whether the command worked.
func survivesFullDisk(v *victim, args []string) bool {
	before := contentsUnder([]string{v.dir})
	args = strings.Split(strings.ReplaceAll(strings.Join(args, "\n"), "DIR", v.dir), "\n")
	code, output := v.run(args...)
	switch {
	case code == 0:
	case code != exitError && code != exitOwn || !strings.Contains(output, "no space left on device"):
		v.t.Fatalf("it exited with %d:\n%s", code, output)
	case contentsUnder([]string{v.dir}) != before:
		v.t.Fatalf("it failed, and changed the project's files:\n%s", output)
	}
	return code == 0
}

func moveToSmallDisk(v *victim, dir string) {
	kept := v.t.TempDir()
	v.check(os.CopyFS(kept, os.DirFS(dir)))
	v.check(unix.Mount("small", dir, "tmpfs", 0, "size=48m,mode=755"))
	v.t.Cleanup(func() { v.check(unix.Unmount(dir, unix.MNT_DETACH)) })
	v.check(os.CopyFS(dir, os.DirFS(kept)))
}

// fill takes all but spare bytes of a disk, with a file that has no name.
func fill(v *victim, dir string, spare int64) (free func()) {
	var disk unix.Statfs_t
	v.check(unix.Statfs(dir, &disk))
	file, err := os.OpenFile(dir, os.O_WRONLY|unix.O_TMPFILE, 0o600)
	v.check(err)
	v.check(unix.Fallocate(int(file.Fd()), 0, 0, int64(disk.Bavail)*disk.Bsize-spare))
	return func() { file.Close() }
}
