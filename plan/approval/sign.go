package approval

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/sandform/sandform/internal/atomicfile"
	"github.com/sandform/sandform/internal/printable"
	"github.com/sandform/sandform/plan"
)

// Sign approves changes until they expire, and returns the two files that it has written under dir.
// key is a private key's file, or a public key's if an agent has the private one.
func Sign(ctx context.Context, dir, project string, changes []plan.GatedChange, key string, expires time.Time) ([]string, error) {
	text := spell(project, expires, changes)
	signature, err := sshKeygen(ctx, text, "sign", "-n", Namespace, "-f", key)
	if err != nil {
		return nil, fmt.Errorf("signing with %s: %w", key, err)
	}
	sum := sha256.Sum256([]byte(signature))
	path := filepath.Join(dir, Folder, fmt.Sprintf("%s-%x%s", time.Now().UTC().Format(time.DateOnly), sum[:6], extension))
	return []string{path, path + ".sig"}, errors.Join(atomicfile.Write(path, []byte(text), 0o644), atomicfile.Write(path+".sig", []byte(signature), 0o644))
}

var errNoOpenSSH = errors.New("approvals need ssh-keygen, from OpenSSH 8.2 or later; install it")

// sshKeygen runs one of the -Y operations. A passphrase is asked for on the terminal.
func sshKeygen(ctx context.Context, input string, args ...string) (string, error) {
	var complaint bytes.Buffer
	command := exec.CommandContext(ctx, "ssh-keygen", append([]string{"-Y"}, args...)...)
	command.Stdin, command.Stderr = strings.NewReader(input), &complaint
	output, err := command.Output()
	if errors.Is(err, exec.ErrNotFound) {
		return "", errNoOpenSSH
	} else if err != nil {
		return "", fmt.Errorf("ssh-keygen: %s (%w)", printable.Line(strings.Join(strings.Fields(complaint.String()), " ")), err)
	}
	return string(output), nil
}
