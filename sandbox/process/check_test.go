//go:build linux && (amd64 || arm64)

package process

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
)

func TestAWithheldFeatureIsNamedWithItsRemedy(t *testing.T) {
	file := func(text string) *fstest.MapFile { return &fstest.MapFile{Data: []byte(text + "\n")} }
	const apparmor, profile = "sys/kernel/apparmor_restrict_unprivileged_userns", "self/attr/apparmor/current"
	for _, test := range []struct {
		proc fstest.MapFS
		root bool
		want string
	}{
		{fstest.MapFS{"sys/user/max_user_namespaces": file("0")}, true, "user.max_user_namespaces="},
		{fstest.MapFS{"sys/kernel/unprivileged_userns_clone": file("0")}, false, "unprivileged_userns_clone=1"},
		{fstest.MapFS{"sys/kernel/unprivileged_userns_clone": file("0")}, true, ""},
		{fstest.MapFS{apparmor: file("1"), profile: file("unconfined")}, false, "AppArmor"},
		{fstest.MapFS{apparmor: file("1"), profile: file("sandform (unconfined)")}, false, ""},
	} {
		if err := withheldBy(test.proc, test.root); (err == nil) != (test.want == "") || err != nil && !strings.Contains(err.Error(), test.want) {
			t.Errorf("got %v, want %q", err, test.want)
		}
	}
}

func TestTheNearestCgroupThatHandsDownControllersIsUsed(t *testing.T) {
	root := t.TempDir()
	for dir, offered := range map[string]string{"": "cpu memory pids", "user": "cpu io memory pids", "user/app": "pids", "user/app/scope": ""} {
		if err := os.MkdirAll(filepath.Join(root, dir), 0o755); err != nil {
			t.Fatal(err)
		}
		for name, text := range map[string]string{"cgroup.subtree_control": offered, "cgroup.procs": ""} {
			if err := os.WriteFile(filepath.Join(root, dir, name), []byte(text), 0o644); err != nil {
				t.Fatal(err)
			}
		}
	}
	if l := limiterIn(root, "0::/user/app/scope\n"); l.enforcer(cpu) != "cgroup v2" || l.Dirs[memory] != filepath.Join(root, "user") {
		t.Errorf("got %s in %v", l, l.Dirs)
	}
	if err := os.WriteFile(filepath.Join(root, "user/app/memory.max"), []byte("1000000\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	if l := limiterIn(root, "0::/user/app/scope\n"); l.String() != "memory: rlimit, cpu: none, pids: cgroup v2" {
		t.Errorf("it leaves a cgroup that bounds the caller: %s in %v", l, l.Dirs)
	}
}
