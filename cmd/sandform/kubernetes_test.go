//go:build unix

package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-containerregistry/pkg/crane"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/rogpeppe/go-internal/testscript"

	"github.com/sandform/sandform/internal/enginetest"
)

// The tests whose names start with TestKubernetes run beside the cluster of scripts/with-cluster.
// Each project has a namespace that enforces the restricted standard, and only the roles that the manual gives.

func TestKubernetes(t *testing.T) {
	for _, folder := range []string{"conformance", "kubernetes"} {
		t.Run(folder, func(t *testing.T) {
			t.Parallel()
			runScripts(t, folder, kubernetesDriver)
		})
	}
}

// With bridged traffic kept from the firewall, the cluster still accepts policies, and enforces none.
func TestKubernetesWithoutEnforcement(t *testing.T) {
	kubernetesDriver.require(t)
	filter := func(on string) {
		if err := os.WriteFile("/proc/sys/net/bridge/bridge-nf-call-iptables", []byte(on), 0); err != nil {
			t.Fatal(err)
		}
	}
	filter("0")
	t.Cleanup(func() { filter("1") })
	runScripts(t, "kubernetes/unenforced", kubernetesDriver)
}

// kubectl acts as the cluster's administrator, in a project's namespace.
func kubectl(project, stdin string, args ...string) (string, error) {
	var stderr bytes.Buffer
	command := exec.Command("kubectl", slices.Concat([]string{"--kubeconfig", adminConfig(), "--cache-dir", kubectlCache(), "-n", project}, args)...)
	command.Stdin, command.Stderr = strings.NewReader(stdin), &stderr
	output, err := command.Output()
	if err != nil {
		err = fmt.Errorf("kubectl %s: %w: %s", args[0], err, &stderr)
	}
	return string(output), err
}

// adminConfig panics, since with no kubeconfig kubectl would take the user's own.
func adminConfig() string {
	config, err := enginetest.Kubeconfig()
	if err != nil {
		log.Panic(err)
	}
	return config
}

func kubectlCache() string { return filepath.Join(private, "kubectl") }

// clusterRegistry serves busybox until the tests end, in the network namespace that they share with the node.
var clusterRegistry = sync.OnceValue(func() string {
	address := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0)))).Listener.Addr().String()
	image, err := busyboxImage()
	if err == nil {
		err = crane.Push(image, address+"/busybox:test")
	}
	if err != nil {
		log.Panic(err)
	}
	return address
})

func busyboxImage() (v1.Image, error) {
	program, readErr := os.ReadFile("/bin/busybox")
	applets, err := exec.Command("/bin/busybox", "--list").Output()
	var layer bytes.Buffer
	files := tar.NewWriter(&layer)
	add := func(header *tar.Header) { err = errors.Join(err, files.WriteHeader(header)) }
	for _, folder := range []string{"bin/", "etc/", "tmp/"} {
		add(&tar.Header{Name: folder, Mode: 0o755, Typeflag: tar.TypeDir})
	}
	for _, applet := range slices.DeleteFunc(strings.Fields(string(applets)), func(name string) bool { return name == "busybox" }) {
		add(&tar.Header{Name: "bin/" + applet, Linkname: "busybox", Mode: 0o777, Typeflag: tar.TypeSymlink})
	}
	add(&tar.Header{Name: "bin/busybox", Mode: 0o755, Size: int64(len(program))})
	_, writeErr := files.Write(program)
	base, configErr := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"}})
	if err = errors.Join(err, readErr, writeErr, files.Close(), configErr); err != nil {
		return nil, err
	}
	return mutate.AppendLayers(base, static.NewLayer(layer.Bytes(), types.DockerUncompressedLayer))
}

// prepareNamespace writes two kubeconfigs in dir: apply and plan, each for a user with just the manual's roles.
func prepareNamespace(project, dir string) error {
	manual, err := os.ReadFile(filepath.Join(repository, "docs", "kubernetes.md"))
	admin, adminErr := os.ReadFile(adminConfig())
	if err = errors.Join(err, adminErr, os.MkdirAll(dir, 0o700)); err != nil {
		return err
	}
	_, roles, _ := strings.Cut(string(manual), "```yaml\n")
	roles, _, _ = strings.Cut(roles, "```")
	objects := []string{
		fmt.Sprintf("{apiVersion: v1, kind: Namespace, metadata: {name: %s, labels: {pod-security.kubernetes.io/enforce: restricted}}}", project),
		strings.ReplaceAll(roles, "sandform-runtime-classes", project),
	}
	bind := func(user, scope, role string) {
		objects = append(objects, fmt.Sprintf("{apiVersion: rbac.authorization.k8s.io/v1, kind: %[2]sRoleBinding, metadata: {name: %[1]s-%[3]s}, "+
			"subjects: [{kind: User, name: %[1]s}], roleRef: {kind: %[2]sRole, name: %[3]s}}", project+"-"+user, scope, role))
	}
	bind("apply", "", "sandform-apply")
	for _, user := range []string{"plan", "apply"} {
		bind(user, "", "sandform-plan")
		bind(user, "Cluster", project)
		config := strings.NewReplacer("    token:", "    as: "+project+"-"+user+"\n    token:", "    cluster: test", "    cluster: test\n    namespace: "+project)
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, user), []byte(config.Replace(string(admin))), 0o600))
	}
	_, createErr := kubectl(project, "---\n"+strings.Join(objects, "\n---\n"), "create", "--validate=false", "-f", "-")
	return errors.Join(err, createErr)
}

const projectKinds = "deployments,jobs,pods,persistentvolumeclaims,services,networkpolicies,configmaps,secrets,leases"

var kubernetesDriver = &driver{
	name:          "kubernetes",
	image:         func() string { return clusterRegistry() + "/busybox:test" },
	unenforceable: `oci_runtime = "no-such-runtime"`,
	require:       func(t *testing.T) { enginetest.RequireCluster(t) },
	prepare: func(env *testscript.Env, project string) error {
		configs := filepath.Join(private, "kubeconfigs", project)
		env.Setenv("KUBECONFIG", filepath.Join(configs, "apply"))
		env.Setenv("PLANNER", filepath.Join(configs, "plan"))
		env.Setenv("ADMIN", adminConfig())
		env.Setenv("REGISTRY", clusterRegistry())
		return prepareNamespace(project, configs)
	},
	commands: map[string]scriptCommand{
		// kubectl ARG... runs it as the administrator.
		"kubectl": func(ts *testscript.TestScript, _ bool, args []string) {
			output, err := kubectl(ts.Getenv("PROJECT"), "", args...)
			ts.Check(err)
			fmt.Fprint(ts.Stdout(), output)
		},
		// pushimages FILE gives every image block a push.
		"pushimages": func(ts *testscript.TestScript, _ bool, args []string) {
			blocks := regexp.MustCompile(`(?m)^image "(\w+)" \{(?:(.*)\}$)?`)
			text := blocks.ReplaceAllStringFunc(ts.ReadFile(args[0]), func(block string) string {
				opened := blocks.ReplaceAllString(block, "image \"$1\" {\n  push = \""+clusterRegistry()+"/$${var.project}/$1:test\"\n$2")
				if strings.HasSuffix(block, "}") {
					return opened + "\n}"
				}
				return opened
			})
			ts.Check(os.WriteFile(ts.MkAbs(args[0]), []byte(text), 0o644))
		},
	},
	objects: func(project string) []string {
		const line = `jsonpath={range .items[*]}{.kind} {.metadata.name} {.metadata.uid} {.status.phase}{"\n"}{end}`
		output, err := kubectl(project, "", "get", projectKinds, "-o", line)
		if err != nil {
			return []string{err.Error()}
		}
		return slices.DeleteFunc(strings.Split(output, "\n"), func(line string) bool { return !strings.Contains(line, project) })
	},
	stored: func(project string) string {
		all, _ := kubectl(project, "", "get", strings.Replace(projectKinds, "configmaps,secrets", "replicasets,events", 1), "-o", "json")
		data, _ := kubectl(project, "", "get", "configmaps", "-l", "sandform.role!=helper", "-o", "jsonpath={.items[*].binaryData.data}")
		for encoded := range strings.FieldsSeq(data) {
			text, _ := base64.StdEncoding.DecodeString(encoded)
			if record, err := gzip.NewReader(bytes.NewReader(text)); err == nil {
				text, _ = io.ReadAll(record)
			}
			all += string(text)
		}
		return all
	},
	disturb: func(name string) error {
		project, label := name[:strings.LastIndexByte(name, '-')], "--selector=sandform.sandbox="+name
		_, err := kubectl(project, "", "set", "resources", "deployment", label, "--containers=sandbox", "--limits=memory=300Mi")
		if err == nil {
			_, err = kubectl(project, "", "rollout", "status", "deployment", label)
		}
		return err
	},
	squat: func(project, name, address string) error {
		labels := "{}"
		if address != "" {
			labels = "{sandform.project: " + project + "}"
		}
		_, err := kubectl(project, fmt.Sprintf("---\n{apiVersion: v1, kind: Service, metadata: {name: %s, labels: %s}, spec: {clusterIP: None}}", name, labels),
			"create", "--validate=false", "-f", "-")
		return err
	},
	loseRecord: func(project string) error {
		_, err := kubectl(project, "", "delete", "configmaps", "-l", "sandform.role=record")
		return err
	},
	cleanUp: func(project string) { _, _ = kubectl(project, "", "delete", "namespace", project, "--wait=false") },
}
