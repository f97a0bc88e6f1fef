//go:build unix

package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
)

// reveals says how data holds text, through any nesting of base64, hex, gzip and zstd, or returns "". An archive's members lie in it as they are.
func reveals(data []byte, text string, depth int) string {
	if bytes.Contains(data, []byte(text)) {
		return "plain"
	}
	if depth == 0 {
		return ""
	}
	for encoding, decoded := range decodings(data) {
		if how := reveals(decoded, text, depth-1); how != "" {
			return encoding + ", " + how
		}
	}
	return ""
}

var encodedRuns = regexp.MustCompile(`[\w+/-]{16,}(\r?\n[\w+/-]+)*`)

// decodings yields all that any part of data could stand for, however it is aligned.
func decodings(data []byte) func(yield func(string, []byte) bool) {
	return func(yield func(string, []byte) bool) {
		more := true
		offer := func(encoding string, reader io.Reader) {
			if decoded, _ := io.ReadAll(io.LimitReader(reader, 64<<20)); more && len(decoded) > 0 { // as far as it goes
				more = yield(encoding, decoded)
			}
		}
		for at := range data {
			if bytes.HasPrefix(data[at:], []byte("\x1f\x8b\x08")) {
				if reader, err := gzip.NewReader(bytes.NewReader(data[at:])); err == nil {
					offer("gzip", reader)
				}
			} else if bytes.HasPrefix(data[at:], []byte("\x28\xb5\x2f\xfd")) {
				reader, _ := zstd.NewReader(bytes.NewReader(data[at:]), zstd.WithDecoderConcurrency(1))
				offer("zstd", reader)
			}
		}
		standard := strings.NewReplacer("-", "+", "_", "/", "\r", "", "\n", "")
		for _, found := range encodedRuns.FindAll(data, -1) {
			run := standard.Replace(string(found))
			for skip := range 4 {
				offer("base64", base64.NewDecoder(base64.RawStdEncoding, strings.NewReader(run[skip:])))
			}
			for digits := range strings.FieldsFuncSeq(run, func(r rune) bool { return !strings.ContainsRune("0123456789abcdefABCDEF", r) }) {
				for skip := 0; skip < 2 && len(digits) >= 16; skip++ {
					offer("hex", hex.NewDecoder(strings.NewReader(digits[skip:])))
				}
			}
		}
	}
}

const deepestEncoding = 4 // a label holds a record, which holds the one before

func TestTheSearchForSecretsSeesThroughEncodings(t *testing.T) {
	const secret = "planted-value-17"
	packed := func(data string) string {
		var out bytes.Buffer
		writer := gzip.NewWriter(&out)
		_, _ = io.WriteString(writer, strings.Repeat(data+" ", 20))
		writer.Close()
		return out.String()
	}
	encoded := func(data string) string {
		return `{"label": "` + base64.StdEncoding.EncodeToString([]byte(data)) + `"}`
	}
	var archive bytes.Buffer
	members := tar.NewWriter(&archive)
	_ = members.WriteHeader(&tar.Header{Name: "layer", Size: int64(len(packed(secret)))})
	_, _ = io.WriteString(members, packed(secret))
	squeezer, _ := zstd.NewWriter(nil)
	for i, hidden := range []string{
		encoded(secret), encoded("a" + secret), encoded("me:x:" + secret), "sum=x" + hex.EncodeToString([]byte(secret)), fmt.Sprintf("a%X", secret),
		archive.String(), encoded(packed(encoded(packed(secret)))), "head" + string(squeezer.EncodeAll([]byte(encoded(strings.Repeat(secret, 99))), nil)),
	} {
		if reveals([]byte(hidden), secret, deepestEncoding) == "" || reveals([]byte(hidden), "another-value-17", deepestEncoding) != "" {
			t.Errorf("case %d: wrong about %q", i, hidden)
		}
	}
}

// hunt searches a project for what starts every planted value.
type hunt struct {
	*victim
	searched map[string]bool // files, as they were
}

const planted, decoy = "planted-", "decoy-value"

// places returns, by name, all that Sandform has kept or would tell, but for the files that have been searched.
func (h *hunt) places() map[string]string {
	found := map[string]string{"what the runtime tells": h.runtime.stored(h.project)}
	home := strings.TrimPrefix(h.env[slices.IndexFunc(h.env, func(entry string) bool { return strings.HasPrefix(entry, "HOME=") })], "HOME=")
	apart, _ := filepath.Glob(filepath.Join(private, "state", "sandform", "*", "*", h.project+"*"))
	for _, root := range append(apart, h.dir, h.cache, h.temp, home) {
		_ = filepath.WalkDir(root, func(path string, _ fs.DirEntry, _ error) error {
			// Busybox takes long to search for encodings, and was there before any secret.
			if info, err := os.Lstat(path); err == nil && info.Mode().IsRegular() && info.Name() != "busybox" {
				if version := fmt.Sprint(path, info.ModTime(), info.Size()); !h.searched[version] {
					text, _ := os.ReadFile(path)
					h.searched[version], found[path] = true, path+string(text)
				}
			}
			return nil
		})
	}
	commands, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range commands {
		if args, _ := os.ReadFile(path); bytes.Contains(args, []byte("sandform")) && bytes.Contains(args, []byte(h.project)) {
			found[path] = string(args)
		}
	}
	if h.runtime == dockerDriver {
		images, _ := docker(append([]string{"image", "inspect"}, dockerList(h.project, "{{.Repository}}:{{.Tag}}", "images")...)...)
		found["the images"] = strings.Join(images, "\n")
	}
	return found
}

// do runs a command, and searches its output. One that changes something has everything searched.
func (h *hunt) do(code int, line string) {
	h.t.Helper()
	args := strings.Fields(line)
	got, output := h.run(args...)
	if h.step = line; got != code {
		h.t.Fatalf("it exited with %d:\n%s", got, output)
	}
	places := map[string]string{}
	if slices.Contains([]string{"apply", "baseline", "rollback", "run", "destroy"}, args[0]) {
		places = h.places()
	}
	places["the output"] = output
	for name, text := range places {
		if how := reveals([]byte(text), planted, deepestEncoding); how != "" {
			h.t.Errorf("after %s, a secret is in %s (%s)", line, name, how)
		}
	}
}

func TestSecretsStayOutForAWholeLife(t *testing.T) {
	t.Parallel()
	for _, runtime := range drivers {
		t.Run(runtime.name, func(t *testing.T) {
			t.Parallel()
			h := &hunt{newVictim(t, runtime, "secrets"), map[string]bool{}}
			outside := t.TempDir()
			plant := func(round string) {
				h.write(filepath.Join(outside, "file"), planted+"file"+round+"\n")
				h.env = append(h.env, "SF_VAR_file="+filepath.Join(outside, "file"), "SF_VAR_password="+planted+"variable"+round,
					"SECRET="+planted+"secret"+round, "REAL="+planted+"credential"+round, "PASSED="+planted+"passed"+round)
			}
			plant("1")
			key := filepath.Join(outside, "key")
			h.check(exec.Command("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key).Run())
			h.write("signers", "signer "+h.read(key+".pub"))
			h.write("data", "")
			h.check(os.Chmod(filepath.Dir(h.dir), 0o755))

			for _, line := range []string{"plan -out=saved", "show saved", "show -json saved", "apply saved"} {
				h.do(0, line)
			}
			h.expect("4", "exec", "main", "--", "sh", "-c", "{ env; cat /run/secrets/file; } | grep -c "+planted) // all but the credential
			plant("2")
			h.want(1)
			for _, line := range []string{"plan -json", "plan -out=saved", "approve saved -auto-approve -key=" + key, "apply saved"} {
				h.do(0, line)
			}
			h.want(failingRelease)
			h.do(1, "apply -auto-approve")
			h.want(1)
			h.check(runtime.disturb(h.project + "-main"))
			h.succeed("exec", "main", "--", "sh", "-c", "echo $SECRET $PASSWORD >/tmp/copy")
			for _, line := range []string{"drift", "drift -json", "plan -detailed-exitcode"} {
				h.do(2, line)
			}
			for _, line := range []string{
				"baseline accept main", "baseline record main", "history", "history -json", "status -json", "show -json", "output -json", "graph",
				"approve -rollback -auto-approve -key=" + key, "rollback -auto-approve", "logs main", "logs main -network", "doctor",
				"approve -auto-approve -key=" + key, "apply -auto-approve", "run job -- true",
			} {
				h.do(0, line)
			}
			// What is not called secret is found, deep in the record.
			if reveals([]byte(h.places()["what the runtime tells"]), decoy, deepestEncoding) == "" {
				t.Error("the search missed a value that is stored")
			}
			h.write("main.sf.hcl", strings.Replace(h.read("main.sf.hcl"), `approval { signers = "./signers" }`, "", 1))
			for _, line := range []string{
				"approve -auto-approve -key=" + key, "apply -auto-approve", "run job -learn -- cat " + h.path("data"), "destroy -auto-approve -destroy-data",
			} {
				h.do(0, line)
			}
		})
	}
}
