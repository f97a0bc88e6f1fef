package images_test

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/sandform/sandform/images"
	"github.com/sandform/sandform/internal/enginetest"
	"github.com/sandform/sandform/sandbox/docker"
	"github.com/sandform/sandform/schema"
)

const busybox = enginetest.Image

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got the error %v, want one with %q", err, part)
		}
	}
}

func wantEqual[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// checkout is a configuration's folder, with or without an engine.
type checkout struct {
	t       *testing.T
	dir     string
	project string
	engine  *docker.Engine
}

func newCheckout(t *testing.T) *checkout {
	return &checkout{t: t, dir: must(filepath.EvalSymlinks(t.TempDir())), project: enginetest.Project(t)}
}

func onEngine(t *testing.T) *checkout {
	enginetest.Require(t)
	c := newCheckout(t)
	c.engine = must(docker.Connect(t.Context(), c.project, docker.Programs{}))
	t.Cleanup(func() {
		check(t, errors.Join(images.Collect(context.Background(), c.engine, c.project, nil), c.engine.Close()))
	})
	return c
}

// write makes files. A text that starts with "-> " makes a link, and one that starts with "#!" a program.
func (c *checkout) write(files map[string]string) {
	for name, text := range files {
		file := filepath.Join(c.dir, name)
		check(c.t, os.MkdirAll(filepath.Dir(file), 0o755))
		if target, isLink := strings.CutPrefix(text, "-> "); isLink {
			check(c.t, os.Symlink(target, file))
		} else if strings.HasPrefix(text, "#!") {
			check(c.t, os.WriteFile(file, []byte(text), 0o700))
		} else {
			check(c.t, os.WriteFile(file, []byte(text), 0o600))
		}
	}
}

// resolver starts a new run.
func (c *checkout) resolver() *images.Resolver {
	resolver := &images.Resolver{Project: c.project, Anchors: schema.AnchorsAt(c.dir), Pins: must(images.LoadPins(c.dir))}
	if c.engine != nil {
		resolver.Store = c.engine
	}
	return resolver
}

func (c *checkout) try(spec schema.Image) (*images.Resolved, error) {
	resolver := c.resolver()
	image, err := resolver.Resolve(c.t.Context(), "app", &spec, nil)
	must(resolver.Pins.Save())
	return image, err
}

func (c *checkout) resolve(spec schema.Image) *images.Resolved {
	c.t.Helper()
	image, err := c.try(spec)
	check(c.t, err)
	return image
}

// realize also checks that the image is what Resolve foretold, and that the next plan finds it.
func (c *checkout) realize(spec schema.Image) *images.Resolved {
	c.t.Helper()
	image := c.resolve(spec)
	foretold := image.Config
	check(c.t, image.Realize(c.t.Context(), c.engine, nil))
	if foretold != nil {
		wantEqual(c.t, "the configuration", image.Config, foretold)
	}
	next := c.resolve(spec)
	wantEqual(c.t, "the next plan", []string{next.Digest, next.Ref, next.ID}, []string{image.Digest, image.Ref, image.ID})
	return image
}

// root describes each entry of an image as "MODE OWNER CONTENT".
func (c *checkout) root(image *images.Resolved) map[string]string {
	stream := must(images.Flatten(c.t.Context(), c.engine, image.ID))
	defer stream.Close()
	entries := map[string]string{}
	for archive := tar.NewReader(stream); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return entries
		}
		check(c.t, err)
		content := string(must(io.ReadAll(io.LimitReader(archive, 200))))
		if header.Linkname != "" {
			content = map[byte]string{tar.TypeSymlink: "-> ", tar.TypeLink: "= "}[header.Typeflag] + header.Linkname
		}
		entries[header.Name] = strings.TrimSpace(fmt.Sprintf("%o %d %s", header.Mode&0o7777, header.Uid, content))
	}
}

func (c *checkout) docker(args ...string) string {
	c.t.Helper()
	out, err := exec.CommandContext(c.t.Context(), "docker", args...).CombinedOutput()
	if err != nil {
		c.t.Fatalf("docker %v: %v\n%s", args, err, out)
	}
	return strings.TrimSpace(string(out))
}

func (c *checkout) removeLater(ref string) {
	c.t.Cleanup(func() { check(c.t, c.engine.UntagImage(context.Background(), ref)) })
}

func (c *checkout) has(ref string) bool {
	_, found, err := c.engine.LookupImage(c.t.Context(), ref)
	check(c.t, err)
	return found
}

// load puts somebody else's image on the engine, and returns its tag.
func (c *checkout) load(image v1.Image) string {
	tag := "sandform.test/" + c.project + ":base"
	var archive bytes.Buffer
	check(c.t, tarball.Write(must(name.NewTag(tag)), image, &archive))
	check(c.t, c.engine.LoadImage(c.t.Context(), &archive))
	id := c.docker("inspect", "-f", "{{.Id}}", tag)
	c.removeLater(id)
	return tag
}

type entry struct {
	name, content string // as checkout.write reads it; "= " starts a hard link, and a folder's name ends with a slash
	mode          int64
	uid           int
}

func imageOf(config v1.Config, arch string, layers ...[]entry) v1.Image {
	file := &v1.ConfigFile{OS: "linux", Architecture: arch, Config: config, RootFS: v1.RootFS{Type: "layers"}}
	image := must(mutate.ConfigFile(empty.Image, file))
	for _, entries := range layers {
		var data bytes.Buffer
		archive := tar.NewWriter(&data)
		for _, e := range entries {
			header := &tar.Header{Name: e.name, Mode: e.mode, Uid: e.uid, Typeflag: tar.TypeReg, Size: int64(len(e.content))}
			if target, found := strings.CutPrefix(e.content, "-> "); found {
				header.Typeflag, header.Linkname, header.Size = tar.TypeSymlink, target, 0
			} else if target, found := strings.CutPrefix(e.content, "= "); found {
				header.Typeflag, header.Linkname, header.Size = tar.TypeLink, target, 0
			} else if strings.HasSuffix(e.name, "/") {
				header.Typeflag = tar.TypeDir
			}
			must(0, archive.WriteHeader(header))
			must(io.WriteString(archive, e.content[:header.Size]))
		}
		must(0, archive.Close())
		open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data.Bytes())), nil }
		image = must(mutate.AppendLayers(image, must(tarball.LayerFromOpener(open))))
	}
	return image
}

// marked returns an image that says text in /mark and in $MARK.
func (c *checkout) marked(text, arch string) v1.Image {
	config := v1.Config{Env: []string{"MARK=" + text}, Labels: map[string]string{"test": c.project}}
	return imageOf(config, arch, []entry{{name: "mark", content: text, mode: 0o644}})
}

func otherArch() string {
	if runtime.GOARCH == "arm64" {
		return "amd64"
	}
	return "arm64"
}

// privateRegistry is on loopback, and takes only the password that a credential helper gives.
type privateRegistry struct {
	t        *testing.T
	host     string
	requests atomic.Int64
	stop     func()
}

var registryLogin = remote.WithAuth(&authn.Basic{Username: "robot", Password: "sesame"})

func (c *checkout) startRegistry() *privateRegistry {
	r, inner := &privateRegistry{t: c.t}, registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		r.requests.Add(1)
		if user, password, _ := request.BasicAuth(); user != "robot" || password != "sesame" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		inner.ServeHTTP(w, request)
	}))
	c.t.Cleanup(server.Close)
	r.host, r.stop = server.Listener.Addr().String(), server.Close

	home := newCheckout(c.t)
	home.write(map[string]string{
		"config.json":            fmt.Sprintf(`{"credHelpers": {%q: "test"}}`, r.host),
		"docker-credential-test": "#!/bin/sh\necho '{\"Username\": \"robot\", \"Secret\": \"sesame\"}'\n",
	})
	if c.engine != nil {
		c.t.Setenv("DOCKER_HOST", enginetest.Host())
		_ = c.engine.PullImage(c.t.Context(), images.Pull{Ref: r.host + "/probe:none"}, nil)
		if r.requests.Load() == 0 {
			c.t.Skip("the engine cannot reach this machine's loopback address; run scripts/test")
		}
	}
	c.t.Setenv("DOCKER_CONFIG", home.dir)
	c.t.Setenv("PATH", home.dir+string(os.PathListSeparator)+os.Getenv("PATH"))
	return r
}

func indexOf(platforms ...v1.Image) v1.ImageIndex {
	var index v1.ImageIndex = empty.Index
	for _, image := range platforms {
		descriptor := v1.Descriptor{Platform: must(image.ConfigFile()).Platform()}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: descriptor})
	}
	return index
}

// publish tags an index of images, and returns its reference and digest.
func (r *privateRegistry) publish(tag string, platforms ...v1.Image) (ref, digest string) {
	index := indexOf(platforms...)
	check(r.t, remote.WriteIndex(must(name.NewTag(r.host+"/"+tag)), index, registryLogin))
	return r.host + "/" + tag, must(index.Digest()).String()
}
