//go:build unix

package main

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// busyboxArchive makes an image from this machine's static busybox, so that no engine is needed.
var busyboxArchive = sync.OnceValues(func() (string, error) {
	program, err := os.ReadFile("/bin/busybox")
	applets, listErr := exec.Command("/bin/busybox", "--list").Output()
	if err = errors.Join(err, listErr); err != nil || exec.Command("ldd", "/bin/busybox").Run() == nil {
		return "", errors.Join(errors.New("no static /bin/busybox"), err)
	}
	var layer bytes.Buffer
	writer := tar.NewWriter(&layer)
	err = writer.WriteHeader(&tar.Header{Name: "bin/busybox", Mode: 0o755, Size: int64(len(program))})
	_, _ = writer.Write(program)
	for applet := range strings.FieldsSeq(string(applets)) {
		if applet != "busybox" {
			err = errors.Join(err, writer.WriteHeader(&tar.Header{Name: "bin/" + applet, Typeflag: tar.TypeSymlink, Linkname: "busybox"}))
		}
	}
	if err = errors.Join(err, writer.Close()); err != nil {
		return "", err
	}
	image, err := mutate.AppendLayers(empty.Image, static.NewLayer(layer.Bytes(), types.DockerUncompressedLayer))
	if err != nil {
		return "", err
	}
	config, _ := image.ConfigFile()
	config.OS, config.Architecture = "linux", runtime.GOARCH
	image, err = mutate.ConfigFile(image, config)
	path := filepath.Join(private, "busybox.tar")
	return "docker-archive:" + path, errors.Join(err, tarball.WriteToFile(path, name.MustParseReference("sandform.test/busybox:archive"), image))
})

func projectFiles(project, pattern string) []string { return siteFiles("process", project, pattern) }

// supervisors maps the folder of each of a project's live supervisors to its PID.
func supervisors(project string) map[string]int {
	found := map[string]int{}
	paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range paths {
		text, _ := os.ReadFile(path)
		if args := strings.Split(string(text), "\x00"); args[0] == "sandform-supervisor" && strings.Contains(args[1], "/"+project) {
			found[args[1]], _ = strconv.Atoi(filepath.Base(filepath.Dir(path)))
		}
	}
	return found
}

func killSupervisors(project string) {
	for ; len(supervisors(project)) > 0; time.Sleep(10 * time.Millisecond) {
		for _, pid := range supervisors(project) {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
	}
}

var processDriver = &driver{
	name: "process",
	require: func(t *testing.T) {
		if _, err := busyboxArchive(); err != nil || runtime.GOOS != "linux" {
			t.Skipf("it needs Linux and busybox-static: %v", err)
		}
	},
	image: func() string {
		image, _ := busyboxArchive()
		return image
	},
	unenforceable: `privileges { devices = ["/dev/fuse"] }`,
	objects: func(project string) (lines []string) {
		for _, dir := range projectFiles(project, "sandboxes/*") {
			asked, _ := os.ReadFile(filepath.Join(dir, "sandbox.json"))
			lines = append(lines, fmt.Sprintf("sandbox %s %s", regexp.MustCompile(project+`[^"]*`).Find(asked), filepath.Base(dir)))
		}
		for dir, pid := range supervisors(project) {
			lines = append(lines, fmt.Sprintf("supervisor %s %d", filepath.Base(dir), pid))
		}
		for _, path := range append(projectFiles(project, "volumes/*"), projectFiles(project, "re*")...) {
			lines = append(lines, "volume "+filepath.Base(path))
		}
		return slices.Sorted(slices.Values(lines))
	},
	stored: func(project string) string { return contentsUnder(projectFiles(project, "")) },
	disturb: func(name string) error {
		for _, path := range projectFiles(name[:strings.LastIndexByte(name, '-')], "sandboxes/*/sandbox.json") {
			text, _ := os.ReadFile(path)
			if !bytes.Contains(text, []byte(`"name":"`+name+`"`)) {
				continue
			}
			var status struct {
				Limiter struct{ Dirs map[string]string }
			}
			saw, _ := os.ReadFile(filepath.Join(filepath.Dir(path), "status.json"))
			if err := json.Unmarshal(saw, &status); err != nil || status.Limiter.Dirs["memory"] == "" {
				return errors.Join(err, os.WriteFile(path, regexp.MustCompile(`"memory":\d+`).ReplaceAll(text, []byte(`"memory":314572800`)), 0o600))
			}
			limits, _ := filepath.Glob(filepath.Join(status.Limiter.Dirs["memory"], "*"+filepath.Base(filepath.Dir(path)), "memory.[lm][ia][mx]*"))
			return os.WriteFile(limits[0], []byte("314572800"), 0)
		}
		return errors.New("there is no " + name)
	},
	loseRecord: func(project string) error { return removeFiles(projectFiles(project, "record-*")) },
	cleanUp:    killSupervisors,
}

// TestWithoutRoot runs the process runtime's tests again as a user with no privilege and no cgroup.
func TestWithoutRoot(t *testing.T) {
	const nobody = 65534
	if os.Getuid() != 0 {
		t.Skip("the other tests already run without root, so it is as root that the process runtime is not tested")
	}
	processDriver.require(t)
	t.Parallel()
	home, tests := filepath.Join(workshop, "unprivileged"), filepath.Join(workshop, "tests")
	program, err := os.ReadFile("/proc/self/exe")
	err = errors.Join(err, os.WriteFile(tests, program, 0o755), os.Chmod(workshop, 0o755), os.Mkdir(home, 0o755), os.Chown(home, nobody, nobody))
	for _, folder := range []string{"testdata", "examples"} {
		err = errors.Join(err, os.CopyFS(filepath.Join(workshop, folder), os.DirFS(filepath.Join(repository, folder))))
	}
	if err != nil {
		t.Fatal(err)
	}
	// Distributions open /dev/fuse to all through udev, which a CI machine may lack. So these tests get such a node, in a namespace of their own.
	const asNobody = `mount -t tmpfs nodes "$0" && mknod -m 666 "$0/fuse" c 10 229 && mount --bind "$0/fuse" /dev/fuse &&
		exec setpriv --reuid=65534 --regid=65534 --clear-groups "$@"`
	command := exec.Command("unshare", "--mount", "sh", "-c", asNobody, t.TempDir(),
		tests, "-test.v", "-test.run=TestProcess|TestConformance/process|TestOnATerminal/process")
	command.Dir, command.Env = home, []string{workshopVariable + "=" + workshop, "HOME=" + home, "PATH=" + goEnv("GOROOT") + "/bin:/usr/bin:/bin"}
	command.Env = append(command.Env, "GORACE="+os.Getenv("GORACE"))
	output, err := command.CombinedOutput()
	if err != nil || bytes.Contains(output, []byte("--- SKIP")) || !bytes.Contains(output, []byte("--- PASS: TestConformance/process/10")) {
		t.Fatalf("%v\n%s", err, output)
	}
}

// One more import can put either package behind libraries that take milliseconds to initialise.
func TestFirstProcessStartsBeforeSlowLibraries(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the process runtime needs Linux")
	}
	command := newSession(t).command("version")
	command.Env = append(command.Env, "GODEBUG=inittrace=1")
	trace, err := command.CombinedOutput()
	if err != nil {
		t.Fatal(err, string(trace))
	}
	for early, slow := range map[string]string{"sandform/headstart @": "go-cty/cty @", "process/child @": "distribution/reference @"} {
		if _, later, _ := strings.Cut(string(trace), early); !strings.Contains(later, slow) {
			t.Errorf("%q does not come before %q:\n%s", early, slow, trace)
		}
	}
}
