package egress

import (
	"encoding/pem"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func nameRoots(t *testing.T, file, folder string) {
	t.Helper()
	for _, name := range []string{"HTTPS_PROXY", "https_proxy", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"} {
		t.Setenv(name, "")
	}
	t.Setenv("SSL_CERT_FILE", file)
	t.Setenv("SSL_CERT_DIR", folder)
}

func TestSandboxGetsEachCertificateOnceAndNoKey(t *testing.T) {
	block := func(kind, content string) string {
		return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: []byte(content)}))
	}
	a, b, c := block(certificateBlock, "a"), block(certificateBlock, "b"), block(certificateBlock, "c")
	dir := t.TempDir()
	for name, text := range map[string]string{"bundle": a + b, "a": a, "b": strings.ReplaceAll(b, "\n", "\r\n"), "c": block("PRIVATE KEY", "k") + c} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	nameRoots(t, filepath.Join(dir, "bundle"), dir)
	setup, err := NewSetup(nil, true)
	if env, trusted := setup.Inside("/trusted"); err != nil || string(trusted) != a+b+c || !slices.Contains(env, "SSL_CERT_FILE=/trusted") {
		t.Errorf("it gets %q and %q: %v", env, trusted, err)
	}
}

func TestSystemBundleIsCopiedOnlyWhereItWouldNotDo(t *testing.T) {
	if info, err := os.Lstat(systemBundles[0]); err != nil || !info.Mode().IsRegular() {
		t.Skip("this machine keeps its CAs elsewhere")
	}
	for name, test := range map[string]struct {
		folder      string
		credentials []Credential
		seesSystem  bool
		want        string
	}{
		"seen":           {systemFolder, nil, true, systemBundles[0]},
		"unseen":         {systemFolder, nil, false, "/trusted"},
		"another folder": {t.TempDir(), nil, true, "/trusted"},
		"a credential":   {"", []Credential{{Name: "TOKEN"}}, true, "/trusted"},
	} {
		nameRoots(t, systemBundles[0], test.folder)
		setup, err := NewSetup(test.credentials, test.seesSystem)
		env, trusted := setup.Inside("/trusted")
		if err != nil || !slices.Contains(env, "NODE_EXTRA_CA_CERTS="+test.want) || (len(trusted) > 0) != (test.want == "/trusted") {
			t.Errorf("%s: it gets %q and %d bytes: %v", name, env, len(trusted), err)
		}
	}
}
