package docker

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestCopyInAndOut(t *testing.T) {
	t.Parallel()
	b := startBox(t, "")
	source, back := filepath.Join(t.TempDir(), "app"), t.TempDir()
	content := strings.Repeat("data", 1<<20)
	if err := errors.Join(
		os.MkdirAll(source+"/sub", 0o755), os.WriteFile(source+"/sub/run", []byte(content), 0o755), os.Symlink("sub/run", source+"/link"),
		b.engine.CopyIn(t.Context(), b.id, source, "/tmp"),
		b.engine.CopyIn(t.Context(), b.id, source+"/sub/run", "/tmp/renamed"),
		b.engine.CopyOut(t.Context(), b.id, "/tmp/app", back),
	); err != nil {
		t.Fatal(err)
	}
	if got := b.sh("stat -c '%u %a %s' /tmp/app/sub/run /tmp/renamed | uniq"); got != "65534 755 4194304" {
		t.Errorf("inside: %s", got)
	}
	if got, err := os.ReadFile(back + "/app/link"); string(got) != content {
		t.Errorf("back outside: %d bytes, %v", len(got), err)
	}

	b.sh("chmod 6755 /tmp/app/sub/run; ln -s /etc/passwd /tmp/app/escape")
	b.sh("mkdir /tmp/locked; touch /tmp/locked/file; chmod 0 /tmp/locked/file")
	for says, err := range map[string]error{
		`"escape" is a link that leads outside`: b.engine.CopyOut(t.Context(), b.id, "/tmp/app", back+"/second"),
		"/nowhere: no such file":                b.engine.CopyOut(t.Context(), b.id, "/nowhere", back),
		"permission denied":                     b.engine.CopyOut(t.Context(), b.id, "/tmp/locked", back),
		"read-only file system":                 b.engine.CopyIn(t.Context(), b.id, source, "/bin"),
		"absent: no such file":                  b.engine.CopyIn(t.Context(), b.id, source+"/absent", "/tmp"),
	} {
		if err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("got %v, want %s", err, says)
		}
	}
	if info, err := os.Stat(back + "/second/sub/run"); err != nil || info.Mode() != info.Mode().Perm() {
		t.Errorf("a setuid file came out as %v, %v", info, err)
	}
}
