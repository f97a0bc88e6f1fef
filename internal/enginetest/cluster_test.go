package enginetest

import (
	"os"
	"runtime"
	"testing"
)

func TestKubeconfigStaysInItsNamespace(t *testing.T) {
	t.Setenv("SANDFORM_TEST_KUBECONFIG", "private")
	own, _ := os.Readlink("/proc/self/ns/net")
	for network, inside := range map[string]bool{"": false, "net:[1]": false, own: runtime.GOOS == "linux"} {
		t.Setenv("SANDFORM_TEST_NETWORK", network)
		if config, err := Kubeconfig(); (config != "") != inside || (err == nil) != inside {
			t.Errorf("for a cluster in %q it is %q: %v", network, config, err)
		}
	}
}
