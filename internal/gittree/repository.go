// Package gittree reads the files of a commit that nobody has vouched for. It asks
// git for raw objects only, so no filter, hook, driver or fetch runs, and it never looks at the working tree.
package gittree

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"unicode"
)

// Limits on what is read of one repository. The rest of it may be of any size.
const (
	maxBytes = 256 << 20
	maxSteps = 1_000_000 // names looked up or listed
)

// Repository is an open repository. It is not safe for concurrent use.
type Repository struct {
	// Root is its working tree, with no symbolic link in it.
	Root string

	git     *exec.Cmd
	asks    io.WriteCloser
	answers *bufio.Reader
	folders map[string][]entry // by object ID
	bytes   int64
	steps   int
	failure error
}

// Top returns the working tree that holds an absolute path, spelled as the path spells it.
// It follows no link inside a working tree, since a commit may have made that.
func Top(path string) (string, error) {
	var ancestors []string
	for dir := path; !slices.Contains(ancestors, dir); dir = filepath.Dir(dir) {
		ancestors = append(ancestors, dir)
	}
	top := ""
	for _, dir := range slices.Backward(ancestors) {
		if _, err := os.Readlink(dir); err == nil && top != "" {
			break
		}
		if _, err := os.Lstat(filepath.Join(dir, ".git")); err == nil {
			top = dir
		}
	}
	if top == "" {
		return "", fmt.Errorf("%s is not in a git repository", path)
	}
	return top, nil
}

// Open opens the repository whose working tree is top.
func Open(ctx context.Context, top string) (r *Repository, err error) {
	r = &Repository{folders: map[string][]entry{}}
	if r.Root, err = filepath.EvalSymlinks(top); err != nil {
		return nil, err
	}
	r.git = r.catFile(ctx, "--batch")
	if r.asks, err = r.git.StdinPipe(); err != nil {
		return nil, err
	}
	answers, err := r.git.StdoutPipe()
	if err != nil {
		return nil, err
	}
	r.answers = bufio.NewReader(answers)
	if err := r.git.Start(); err != nil {
		return nil, fmt.Errorf("reading commits needs git: %w", err)
	}
	return r, nil
}

// Close ends git, which may be in the middle of an object that was refused.
func (r *Repository) Close() {
	_ = r.git.Process.Kill() // it may have ended
	_ = r.git.Wait()
}

// Err returns what has cut reading short. Nothing that was read may be relied on unless it is nil.
func (r *Repository) Err() error { return r.failure }

func (r *Repository) fail(format string, args ...any) error {
	if r.failure == nil {
		r.failure = fmt.Errorf(format, args...)
	}
	return r.failure
}

// catFile takes its names on standard input, where none can pass for an option.
func (r *Repository) catFile(ctx context.Context, mode string) *exec.Cmd {
	git := exec.CommandContext(ctx, "git", "--no-replace-objects", "-c", "core.fsmonitor=false", "-c", "core.warnAmbiguousRefs=true",
		"-c", "safe.bareRepository=explicit", "cat-file", mode)
	git.Dir = r.Root
	git.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool { // the user's configuration says which repositories are safe
		return strings.HasPrefix(entry, "GIT_") && !strings.HasPrefix(entry, "GIT_CONFIG_")
	})
	git.Env = append(git.Env, "GIT_CEILING_DIRECTORIES="+filepath.Dir(r.Root), "GIT_NO_LAZY_FETCH=1", "GIT_ALLOW_PROTOCOL=", "LC_ALL=C")
	return git
}

// Commit returns the files of the commit that a ref names.
func (r *Repository) Commit(ctx context.Context, ref string) (*Tree, error) {
	if ref == "" || ref[0] == '-' || strings.ContainsFunc(ref, func(c rune) bool { return c == ':' || unicode.IsControl(c) || unicode.IsSpace(c) }) {
		return nil, fmt.Errorf("%q is not a git ref; name a branch, a tag or a commit", ref)
	}
	var complaint bytes.Buffer
	git := r.catFile(ctx, "--batch-check")
	git.Stdin, git.Stderr = strings.NewReader(ref+"^{commit}^{tree}\n"), &complaint
	answer, err := git.Output()
	switch fields := strings.Fields(string(answer)); {
	case err != nil:
		return nil, errors.Join(ctx.Err(), fmt.Errorf("git cannot read %s: %s", ref, bytes.TrimSpace(complaint.Bytes())))
	case strings.Contains(complaint.String(), "ambiguous"): // a pull request chooses its branch's name
		return nil, fmt.Errorf("%s is ambiguous; spell it in full, as in refs/remotes/origin/main, or name the commit", ref)
	case len(fields) != 3 || fields[1] != "tree":
		return nil, fmt.Errorf("the repository has no commit %s; if it is a shallow clone, fetch that first", ref)
	default:
		return &Tree{r, entry{mode: os.ModeDir, id: fields[0]}}, nil
	}
}

// object returns the contents of a blob or a tree.
func (r *Repository) object(id, kind, name string, limit int64) ([]byte, error) {
	if r.failure != nil {
		return nil, r.failure
	}
	fmt.Fprintln(r.asks, id) // a failure shows in the answer
	header, _ := r.answers.ReadString('\n')
	var size int64
	if _, err := fmt.Sscanf(header, id+" "+kind+" %d\n", &size); err != nil {
		return nil, r.fail("the repository lacks %q; if it is a partial clone, fetch it without a filter", name)
	}
	if size > limit {
		return nil, r.fail("%q is larger than the limit of %d MiB", name, limit>>20)
	}
	if r.bytes += size; r.bytes > maxBytes {
		return nil, r.fail("the configuration reads more than the limit of %d MiB from the two commits", maxBytes>>20)
	}
	contents := make([]byte, size+1) // and a line break
	if _, err := io.ReadFull(r.answers, contents); err != nil {
		return nil, r.fail("git cannot read %q: %w", name, err)
	}
	return contents[:size], nil
}

func (r *Repository) step(names int) error {
	if r.steps += names; r.steps > maxSteps {
		return r.fail("the configuration looks at more than the limit of 1,000,000 names in the two commits")
	}
	return r.failure
}
