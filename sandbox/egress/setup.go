package egress

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/pem"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/net/http/httpproxy"
)

// Setup is what a gateway keeps for as long as its sandbox lasts. None of it may enter the sandbox.
type Setup struct {
	Credentials []Credential `json:"credentials,omitempty"`
	// Authority and Key are the sandbox's CA, in DER. There is one only with credentials.
	Authority []byte `json:"authority,omitempty"`
	Key       []byte `json:"key,omitempty"`

	// Peers is a name server inside the sandbox that knows the others on its networks, or "".
	Peers string `json:"peers,omitempty"`

	// The rest is the host's.
	Proxy   string `json:"proxy,omitempty"`
	NoProxy string `json:"no_proxy,omitempty"`
	Roots   []byte `json:"roots,omitempty"` // PEM; only where they are needed
	// Bundle stands in for Roots where they are in a file of the system's that the sandbox sees anyway.
	Bundle string `json:"bundle,omitempty"`
}

// Credential is a value that is put into requests to some hosts.
type Credential struct {
	Name  string   `json:"name"`
	Value []byte   `json:"value"`
	Hosts []string `json:"hosts"`
}

// placeholder stands for a credential in the sandbox. No placeholder holds another.
func placeholder(name string) string {
	sum := sha256.Sum256([]byte(name))
	return fmt.Sprintf("sandform-placeholder-%x", sum[:10])
}

// NewSetup makes a sandbox's CA if it needs one, and takes the proxy and the CAs from this process's environment.
// seesSystem says that the sandbox has the host's /etc/ssl/certs.
func NewSetup(credentials []Credential, seesSystem bool) (s Setup, err error) {
	proxies := httpproxy.FromEnvironment()
	s = Setup{Credentials: credentials, Proxy: proxies.HTTPSProxy, NoProxy: proxies.NoProxy}
	if s.Proxy != "" && !strings.Contains(s.Proxy, "://") {
		s.Proxy = "http://" + s.Proxy
	}
	if proxy, err := url.Parse(s.Proxy); s.Proxy != "" && (err != nil || proxy.Hostname() == "" || proxy.Scheme != "http" && proxy.Scheme != "https") {
		return s, errors.New("HTTPS_PROXY is not an http:// or https:// address, so the sandbox's connections cannot go through it")
	}
	if named := namedRoots(); seesSystem && !s.checksServers() && named.areSystems() {
		s.Bundle = systemBundles[0]
	} else if s.checksServers() || named != (rootPaths{}) {
		read, _ := rootsRead.LoadOrStore(named, sync.OnceValue(named.read))
		s.Roots = read.(func() []byte)()
	}
	if len(credentials) == 0 {
		return s, nil
	}
	if len(s.Roots) == 0 {
		return s, errors.New("a credential needs CA certificates to check servers with, and none were found; name a bundle in SSL_CERT_FILE")
	}
	s.Authority, s.Key, err = newAuthority()
	return s, err
}

// checksServers reports whether the gateway itself may speak TLS.
func (s Setup) checksServers() bool { return len(s.Credentials) > 0 || s.Proxy != "" }

// Outside returns what the gateway needs, which is less than the sandbox was given.
func (s Setup) Outside() Setup {
	if !s.checksServers() {
		s.Roots = nil
	}
	return s
}

// systemBundles are where Debian, Fedora, SUSE, and Alpine and macOS keep their CAs.
var systemBundles = []string{"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}

// rootPaths are where the environment says that CAs are.
type rootPaths struct{ file, folders, node, requests, curl string }

func namedRoots() rootPaths {
	return rootPaths{
		os.Getenv("SSL_CERT_FILE"), os.Getenv("SSL_CERT_DIR"), os.Getenv("NODE_EXTRA_CA_CERTS"), os.Getenv("REQUESTS_CA_BUNDLE"), os.Getenv("CURL_CA_BUNDLE"),
	}
}

const systemFolder = "/etc/ssl/certs"

// areSystems reports whether they name the bundle in the system's folder, and nothing outside that.
func (named rootPaths) areSystems() bool {
	files := slices.DeleteFunc([]string{named.file, named.node, named.requests, named.curl}, func(file string) bool { return file == "" })
	if !slices.Equal(slices.Compact(files), systemBundles[:1]) || cmp.Or(named.folders, systemFolder) != systemFolder {
		return false
	}
	info, err := os.Lstat(systemBundles[0])
	return err == nil && info.Mode().IsRegular()
}

// rootsRead maps rootPaths to their one reading. Like Go's own pool, it lasts as long as the process.
var rootsRead sync.Map

// read returns certificates alone, since the files may hold keys too.
func (named rootPaths) read() []byte {
	files := systemBundles
	if named.file != "" {
		files = []string{named.file}
	}
	files = append([]string{named.node, named.requests, named.curl}, files...)
	for _, dir := range filepath.SplitList(cmp.Or(named.folders, systemFolder)) {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			path := filepath.Join(dir, entry.Name())
			// OpenSSL's hashed names are links to their neighbours.
			if to, err := os.Readlink(path); err != nil || strings.Contains(to, "/") {
				files = append(files, path)
			}
		}
	}
	var roots bytes.Buffer
	written := map[string]bool{}
	for i, file := range files {
		if slices.Contains(files[:i], file) {
			continue
		}
		text, _ := os.ReadFile(file) // as in OpenSSL and Go, one that is missing adds none
		if written[string(text)] {   // most files of a folder hold one that a bundle has
			continue
		}
		for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
			if block.Type != certificateBlock {
				continue
			}
			if plain := string(pem.EncodeToMemory(block)); !written[plain] {
				written[plain] = true
				roots.WriteString(plain)
			}
		}
	}
	return roots.Bytes()
}

const certificateBlock = "CERTIFICATE"

// TrustVariables make common programs take their CAs from a file.
var TrustVariables = []string{
	"SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE", "PIP_CERT", "NODE_EXTRA_CA_CERTS",
	"AWS_CA_BUNDLE", "CARGO_HTTP_CAINFO", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
}

// Inside returns all that the sandbox gets: its variables, and the CAs that some of them expect at a path, if any.
func (s Setup) Inside(path string) (env []string, trusted []byte) {
	for _, credential := range s.Credentials {
		env = append(env, credential.Name+"="+placeholder(credential.Name))
	}
	if len(s.Roots) == 0 && s.Bundle == "" {
		return env, nil
	}
	for _, name := range TrustVariables {
		env = append(env, name+"="+cmp.Or(s.Bundle, path))
	}
	if s.Authority != nil {
		trusted = pem.EncodeToMemory(&pem.Block{Type: certificateBlock, Bytes: s.Authority})
	}
	return env, append(trusted, s.Roots...)
}
