package docker

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/docker/cli/cli/connhelper"
	"github.com/docker/docker/client"
	"github.com/docker/go-connections/tlsconfig"
)

const (
	connectTimeout = 20 * time.Second
	// readers is how many requests an observation keeps in flight.
	readers = 8
)

// endpoint finds the engine as the docker command does: DOCKER_HOST, else
// DOCKER_CONTEXT, else the current context, else the default socket.
func endpoint() (host string, options []client.Opt, err error) {
	home, _ := os.UserHomeDir()
	configDir := cmp.Or(os.Getenv("DOCKER_CONFIG"), filepath.Join(home, ".docker"))

	host = os.Getenv(client.EnvOverrideHost)
	var tls *tlsconfig.Options
	if host == "" {
		if host, tls, err = currentContext(configDir); err != nil {
			return "", nil, err
		}
	} else if os.Getenv(client.EnvTLSVerify) != "" {
		tls = tlsFiles(cmp.Or(os.Getenv(client.EnvOverrideCertPath), configDir))
	}

	transport := &http.Transport{MaxIdleConnsPerHost: 4 * readers, IdleConnTimeout: 30 * time.Second}
	if tls != nil {
		if transport.TLSClientConfig, err = tlsconfig.Client(*tls); err != nil {
			return "", nil, fmt.Errorf("the TLS files for the Docker engine at %s: %w", host, err)
		}
	}
	options = []client.Opt{client.WithHTTPClient(&http.Client{Transport: transport, CheckRedirect: client.CheckRedirect})}
	ssh, err := connhelper.GetConnectionHelper(host)
	if err != nil {
		return "", nil, fmt.Errorf("%q is not the address of a Docker engine: %w", host, err)
	}
	if ssh != nil {
		return host, append(options, client.WithHost(ssh.Host), client.WithDialContext(ssh.Dialer)), nil
	}
	return host, append(options, client.WithHost(host)), nil
}

func currentContext(configDir string) (host string, tls *tlsconfig.Options, err error) {
	var config struct{ CurrentContext string }
	if err := readJSON(filepath.Join(configDir, "config.json"), &config); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", nil, err
	}
	name := cmp.Or(os.Getenv("DOCKER_CONTEXT"), config.CurrentContext, "default")
	if name == "default" {
		return client.DefaultDockerHost, nil, nil
	}

	var meta struct {
		Endpoints struct {
			Docker struct {
				Host          string
				SkipTLSVerify bool
			}
		}
	}
	id := fmt.Sprintf("%x", sha256.Sum256([]byte(name)))
	err = readJSON(filepath.Join(configDir, "contexts", "meta", id, "meta.json"), &meta)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil, fmt.Errorf("there is no Docker context %q; pick one from docker context ls", name)
	}
	files := tlsFiles(filepath.Join(configDir, "contexts", "tls", id, "docker"))
	files.InsecureSkipVerify = meta.Endpoints.Docker.SkipTLSVerify
	if files.CAFile != "" || files.CertFile != "" || files.InsecureSkipVerify {
		tls = files
	}
	return meta.Endpoints.Docker.Host, tls, err
}

func tlsFiles(dir string) *tlsconfig.Options {
	ifPresent := func(name string) string {
		if _, err := os.Stat(filepath.Join(dir, name)); err != nil {
			return ""
		}
		return filepath.Join(dir, name)
	}
	return &tlsconfig.Options{
		CAFile: ifPresent("ca.pem"), CertFile: ifPresent("cert.pem"), KeyFile: ifPresent("key.pem"), ExclusiveRootPools: true,
	}
}

func readJSON[T any](path string, into *T) error {
	data, err := os.ReadFile(path)
	if err != nil || len(data) == 0 {
		return err
	}
	if err := json.Unmarshal(data, into); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}
