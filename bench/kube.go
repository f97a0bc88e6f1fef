//go:build linux

package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"

	"github.com/google/go-containerregistry/pkg/crane"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/sandform/sandform/internal/enginetest"
)

const (
	kubeSandboxes = 1000
	kubeConfig    = `project {
  name    = "bench"
  runtime = "kubernetes"
}
sandbox "s" {
  count = %d
  image = "%s/empty:bench"
  env   = { INDEX = count.index }
}
waiver "unenforced_network" {
  on     = ["sandbox.s"]
  reason = "The cluster has no node."
}
`
)

// compareKubernetes times a plan with no changes beside kubectl diff of the same objects.
func compareKubernetes(b bench) error {
	dir := b.dir
	admin, err := enginetest.Kubeconfig()
	if err != nil {
		return err
	}
	config, err := clientcmd.BuildConfigFromFlags("", admin)
	if err != nil {
		return err
	}
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return err
	}
	if err := applyInCluster(dir, client, config.Host); err != nil {
		return err
	}
	if err := exportManifests(dir); err != nil {
		return err
	}

	commands := [][]string{{"sandform", "plan", "-detailed-exitcode"}, {"kubectl", "diff", "--server-side", "--field-manager=sandform", "-f", "objects.json"}}
	var times, peaks [2][]float64
	for range b.rounds {
		for i, command := range commands {
			s, err := weigh(dir, command...) // either fails if it finds a difference
			if err != nil {
				return err
			}
			times[i], peaks[i] = append(times[i], s.milliseconds), append(peaks[i], s.megabytes)
		}
	}
	requests, bytes, err := traffic(dir, client, config.Host, commands[0])
	if err != nil {
		return err
	}
	name := "No-change plan of " + thousands(kubeSandboxes)
	b.report(row{name, milliseconds, median(times[0]), "`kubectl diff`", median(times[1]), faster(5)},
		row{name + ": peak memory", megabytes, median(peaks[0]), "`kubectl diff`", median(peaks[1]), under(300)},
		row{measure: name + ": requests", unit: number, own: float64(requests)},
		row{measure: name + ": JSON read for each", unit: kilobytes, own: float64(bytes) / kubeSandboxes / 1e3})
	return nil
}

func startRegistry() *httptest.Server {
	return httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
}

func applyInCluster(dir string, client *http.Client, server string) error {
	images := startRegistry()
	defer images.Close()
	address := images.Listener.Addr().String()
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH})
	if err != nil {
		return err
	}
	config := fmt.Sprintf(kubeConfig, kubeSandboxes, address)
	if err := errors.Join(crane.Push(image, address+"/empty:bench"), write(dir+"/main.sf.hcl", config)); err != nil {
		return err
	}
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	go func() {
		if err := reportPodsRunning(ctx, client, server+"/api/v1/namespaces/default/pods"); ctx.Err() == nil {
			log.Fatal("watching pods: ", err)
		}
	}()
	_, err = measure(dir, "sandform", "apply", "-auto-approve", "-parallelism=30")
	return err
}

// reportPodsRunning writes the status that a kubelet would, since apply waits for it and no node could hold so many pods.
func reportPodsRunning(ctx context.Context, client *http.Client, pods string) error {
	const running = `{"status": {"phase": "Running", "containerStatuses": [{"name": "sandbox", "ready": true, "state": {"running": {}}}]}}`
	request, _ := http.NewRequestWithContext(ctx, http.MethodGet, pods+"?watch=true", nil)
	watch, err := client.Do(request)
	if err != nil {
		return err
	}
	defer watch.Body.Close()
	for events := json.NewDecoder(bufio.NewReader(watch.Body)); ; {
		var event struct {
			Type   string
			Object struct{ Metadata struct{ Name string } }
		}
		if err := events.Decode(&event); err != nil {
			return err
		} else if event.Type != "ADDED" {
			continue
		}
		patch, _ := http.NewRequestWithContext(ctx, http.MethodPatch, pods+"/"+event.Object.Metadata.Name+"/status", strings.NewReader(running))
		patch.Header.Set("Content-Type", "application/merge-patch+json")
		answer, err := client.Do(patch)
		if err != nil {
			return err
		}
		if answer.Body.Close(); answer.StatusCode != http.StatusOK {
			return errors.New(answer.Status)
		}
	}
}

// exportManifests writes the project's Deployments and its policy as a user of kubectl would keep them.
func exportManifests(dir string) error {
	listed, err := measure(dir, "kubectl", "get", "deployments,networkpolicies", "-o", "json")
	if err != nil {
		return err
	}
	var list struct {
		APIVersion string `json:"apiVersion"`
		Kind       string `json:"kind"`
		Items      []struct {
			APIVersion string `json:"apiVersion"`
			Kind       string `json:"kind"`
			Metadata   struct {
				Name        string            `json:"name"`
				Labels      map[string]string `json:"labels"`
				Annotations map[string]string `json:"annotations"`
			} `json:"metadata"`
			Spec json.RawMessage `json:"spec"`
		} `json:"items"`
	}
	if err := json.Unmarshal([]byte(listed.output), &list); err != nil {
		return err
	}
	text, err := json.Marshal(list)
	return errors.Join(err, os.WriteFile(filepath.Join(dir, "objects.json"), text, 0o644))
}

// traffic counts a command's requests, and the bytes of their answers before compression, through a proxy.
func traffic(dir string, client *http.Client, server string, command []string) (requests, bytes int64, err error) {
	target, err := url.Parse(server)
	if err != nil {
		return 0, 0, err
	}
	var asked, answered atomic.Int64
	proxy := httptest.NewServer(&httputil.ReverseProxy{
		Transport: client.Transport,
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(target)
			r.Out.Header.Del("Accept-Encoding")
		},
		ModifyResponse: func(response *http.Response) error {
			body, err := io.ReadAll(response.Body)
			asked.Add(1)
			answered.Add(int64(len(body)))
			response.Body.Close()
			response.Body = io.NopCloser(strings.NewReader(string(body)))
			return err
		},
	})
	defer proxy.Close()
	path := filepath.Join(dir, "proxied")
	config := "clusters: [{name: c, cluster: {server: %q}}]\ncontexts: [{name: c, context: {cluster: c}}]\ncurrent-context: c\n"
	if err := os.WriteFile(path, fmt.Appendf(nil, config, proxy.URL), 0o600); err != nil {
		return 0, 0, err
	}
	_, err = measure(dir, append([]string{"env", "KUBECONFIG=" + path}, command...)...)
	return asked.Load(), answered.Load(), err
}
