package enginetest

import (
	"errors"
	"fmt"
	"os"
	"testing"
)

// ErrNoCluster means that scripts/with-cluster did not start this process.
var ErrNoCluster = errors.New("no private cluster; run scripts/test")

// Kubeconfig returns that of the private cluster's administrator, but only inside
// that cluster's network namespace. Anywhere else, its address is some other machine's.
func Kubeconfig() (string, error) {
	config, theirs := os.Getenv("SANDFORM_TEST_KUBECONFIG"), os.Getenv("SANDFORM_TEST_NETWORK")
	if config == "" {
		return "", ErrNoCluster
	}
	if ours, err := os.Readlink("/proc/self/ns/net"); err != nil || ours != theirs {
		return "", fmt.Errorf("this process is in the network namespace %q, and the private cluster in %q; use scripts/with-cluster", ours, theirs)
	}
	return config, nil
}

// RequireCluster returns Kubeconfig. It skips the test where there is no cluster, and fails it outside the cluster's namespace.
func RequireCluster(t testing.TB) string {
	t.Helper()
	config, err := Kubeconfig()
	if errors.Is(err, ErrNoCluster) {
		t.Skip(err)
	} else if err != nil {
		t.Fatal(err)
	}
	return config
}
