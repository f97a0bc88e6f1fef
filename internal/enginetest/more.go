package enginetest

import (
	"bufio"
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// RequirePrivate skips the test unless it runs beside a private engine, in that engine's closed network namespace.
func RequirePrivate(t testing.TB) {
	t.Helper()
	if Require(t); os.Getenv("SANDFORM_TEST_PRIVATE") == "" {
		t.Skip("no private engine; run scripts/test as root on Debian")
	}
}

// More starts an empty engine of each kind that scripts/test-engines serves, until the test ends.
// It returns the variables that say how to reach them, as NAME=VALUE.
func More(t testing.TB, repository string, kinds ...string) (variables []string) {
	t.Helper()
	RequirePrivate(t)
	var answers []*bufio.Scanner
	for _, kind := range kinds {
		var stderr bytes.Buffer
		server := exec.Command(filepath.Join(repository, "scripts", "test-engines"), "serve", kind) //nolint:noctx // a kill would leave its daemons
		server.Stderr = &stderr
		stdin, _ := server.StdinPipe() // these fail only once it has started
		stdout, _ := server.StdoutPipe()
		if err := server.Start(); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() {
			stdin.Close()
			if err := server.Wait(); err != nil {
				t.Errorf("the %s engine: %v\n%s", kind, err, &stderr)
			}
		})
		answers = append(answers, bufio.NewScanner(stdout))
	}
	for i, lines := range answers {
		before := len(variables)
		for lines.Scan() && lines.Text() != "" {
			variables = append(variables, lines.Text())
		}
		if len(variables) == before {
			t.Fatalf("the %s engine did not start", kinds[i])
		}
	}
	return variables
}
