//go:build linux

package local

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/sandform/sandform/images"
)

const tag = images.BuiltPrefix + "p/test:1"

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newStore(t *testing.T) *Store {
	return &Store{Dir: t.TempDir(), Engine: func() (images.Writer, error) { return nil, errors.New("there is no engine") }}
}

// imageOf makes an image in which each file holds its own name.
func imageOf(t *testing.T, layers ...[]tar.Header) v1.Image {
	image := empty.Image
	for _, headers := range layers {
		var layer bytes.Buffer
		writer := tar.NewWriter(&layer)
		for _, header := range headers {
			content := ""
			if header.Typeflag == 0 {
				content = header.Name
			}
			header.Size = int64(len(content))
			check(t, writer.WriteHeader(&header))
			_, _ = io.WriteString(writer, content)
		}
		check(t, writer.Close())
		made, err := tarball.LayerFromOpener(static.NewLayer(layer.Bytes(), types.DockerUncompressedLayer).Uncompressed)
		check(t, err)
		image, err = mutate.AppendLayers(image, made)
		check(t, err)
	}
	return image
}

func load(t *testing.T, s *Store, image v1.Image) (id string) {
	var archive bytes.Buffer
	check(t, tarball.Write(name.MustParseReference(tag), image, &archive))
	check(t, s.LoadImage(t.Context(), &archive))
	stored, found, err := s.LookupImage(t.Context(), tag)
	if check(t, err); !found {
		t.Fatal("it is not there after loading")
	}
	return stored.ID
}

func describe(t *testing.T, dir string) map[string]string {
	files := map[string]string{}
	check(t, fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if info, _ := os.Lstat(filepath.Join(dir, path)); err == nil && !entry.IsDir() {
			content, linkErr := os.Readlink(filepath.Join(dir, path))
			if linkErr != nil {
				text, _ := os.ReadFile(filepath.Join(dir, path))
				content = info.Mode().String() + " " + string(text)
			}
			files[path] = content
		}
		return err
	}))
	return files
}

func TestLayersMerge(t *testing.T) {
	s := newStore(t)
	abandoned := filepath.Join(s.Dir, "incoming", "1")
	check(t, errors.Join(os.Mkdir(filepath.Dir(abandoned), 0o700), os.WriteFile(abandoned, nil, 0o600)))
	defer func() {
		if _, err := os.Stat(abandoned); err == nil {
			t.Error("a killed download stays")
		}
	}()
	id := load(t, s, imageOf(t, []tar.Header{
		{Name: "gone", Mode: 0o644}, {Name: "opaque/old", Mode: 0o644}, {Name: "setuid", Mode: 0o4755}, {Name: "closed/", Typeflag: tar.TypeDir},
		{Name: "closed/unreadable"}, {Name: "hard", Typeflag: tar.TypeLink, Linkname: "setuid"}, {Name: "device", Typeflag: tar.TypeChar},
	}, []tar.Header{
		{Name: ".wh.gone"}, {Name: "opaque/.wh..wh..opq"}, {Name: "opaque/new", Mode: 0o644}, {Name: "soft", Typeflag: tar.TypeSymlink, Linkname: "/hard"},
	}))
	// What a killed unpacker left is not trusted, and two at once agree.
	check(t, os.MkdirAll(filepath.Join(s.imageDir(id), "root.partial", "half"), 0o755))
	check(t, os.WriteFile(filepath.Join(s.imageDir(id), "root.partial", "half", "file"), nil, 0o644))
	want := map[string]string{
		"opaque/new": "-rw-r--r-- opaque/new", "setuid": "-rwxr-xr-x setuid", "hard": "-rwxr-xr-x setuid", "soft": "/hard",
		"closed/unreadable": "-r-------- closed/unreadable",
	}
	var unpackers sync.WaitGroup
	for range 8 {
		unpackers.Go(func() {
			dir, hold, err := (&Store{Dir: s.Dir}).Root(t.Context(), id)
			if err != nil {
				t.Error(err)
				return
			}
			defer hold.Close()
			if difference := cmp.Diff(want, describe(t, dir)); difference != "" {
				t.Error(difference)
			}
		})
	}
	unpackers.Wait()
}

func TestNothingIsWrittenOutsideTheRoot(t *testing.T) {
	outside := t.TempDir()
	check(t, os.WriteFile(filepath.Join(outside, "private"), []byte("private"), 0o600))
	untouched, up := describe(t, outside), "../../../../../../../.."+outside
	for name, headers := range map[string][]tar.Header{
		"dots":           {{Name: up + "/new"}},
		"absolute":       {{Name: outside + "/new"}},
		"through a link": {{Name: "link", Typeflag: tar.TypeSymlink, Linkname: outside}, {Name: "link/new"}},
		"over a link":    {{Name: "link", Typeflag: tar.TypeSymlink, Linkname: up + "/private"}, {Name: "link"}},
		"hard link":      {{Name: "stolen", Typeflag: tar.TypeLink, Linkname: up + "/private"}},
		"whiteout":       {{Name: "link", Typeflag: tar.TypeSymlink, Linkname: up}, {Name: "link/.wh.private"}},
	} {
		s := newStore(t)
		dir, hold, err := s.Root(t.Context(), load(t, s, imageOf(t, headers)))
		if err == nil { // refusing the image is as good
			hold.Close()
			if stolen := describe(t, dir)["stolen"]; stolen != "" {
				t.Errorf("%s: it has %q", name, stolen)
			}
		}
		if difference := cmp.Diff(untouched, describe(t, outside)); difference != "" {
			t.Errorf("%s: %s", name, difference)
		}
	}
}

func TestAnImageInUseStays(t *testing.T) {
	s := newStore(t)
	dir, hold, err := s.Root(t.Context(), load(t, s, imageOf(t, []tar.Header{{Name: "file"}})))
	check(t, err)
	for _, inUse := range []bool{true, false} {
		check(t, s.UntagImage(t.Context(), tag))
		if _, err := os.Stat(dir); (err == nil) != inUse {
			t.Errorf("in use %t: %v", inUse, err)
		}
		hold.Close()
	}
}

func TestPull(t *testing.T) {
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	s, image := newStore(t), imageOf(t, []tar.Header{{Name: "pulled", Mode: 0o644}})
	digest, err := image.Digest()
	check(t, err)
	ref, err := name.ParseReference(server.Listener.Addr().String() + "/test@" + digest.String())
	check(t, errors.Join(err, remote.Write(ref, image)))

	check(t, s.PullImage(t.Context(), images.Pull{Ref: ref.String()}, nil))
	stored, _, err := s.LookupImage(t.Context(), ref.String())
	check(t, err)
	dir, hold, err := s.Root(t.Context(), stored.ID)
	check(t, err)
	defer hold.Close()
	if got := describe(t, dir)["pulled"]; got != "-rw-r--r-- pulled" {
		t.Errorf("got %q", got)
	}
}

func TestAPullCannotTakeAnotherImagesID(t *testing.T) {
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	config, err := imageOf(t, []tar.Header{{Name: "honest"}}).ConfigFile()
	check(t, err)
	ref, err := name.ParseReference(server.Listener.Addr().String() + "/test:1")
	check(t, err)
	text, err := json.Marshal(config)
	check(t, err)
	other := imageOf(t, []tar.Header{{Name: "other"}})
	blob := static.NewLayer(text, types.DockerConfigJSON)
	manifest, err := other.Manifest()
	check(t, errors.Join(err, remote.Write(ref, other), remote.WriteLayer(ref.Context(), blob)))
	manifest.Config.Size = int64(len(text))
	manifest.Config.Digest, _ = blob.Digest()
	text, err = json.Marshal(manifest)
	check(t, errors.Join(err, remote.Put(ref, &remote.Descriptor{Manifest: text, Descriptor: v1.Descriptor{MediaType: manifest.MediaType}})))

	if err := newStore(t).PullImage(t.Context(), images.Pull{Ref: ref.String()}, nil); err == nil || !strings.Contains(err.Error(), "has other contents") {
		t.Errorf("got %v", err)
	}
}

func TestPipesAndTheTimesOfFoldersAreKept(t *testing.T) {
	s, then := newStore(t), time.Unix(1e9, 0)
	dir, hold, err := s.Root(t.Context(), load(t, s, imageOf(t, []tar.Header{
		{Name: "run/", Typeflag: tar.TypeDir, ModTime: then}, {Name: "run/control", Typeflag: tar.TypeFifo, Mode: 0o622}, {Name: "run/file"},
	})))
	check(t, err)
	defer hold.Close()
	folder, err := os.Stat(dir + "/run")
	check(t, err)
	pipe, err := os.Stat(dir + "/run/control")
	if check(t, err); !folder.ModTime().Equal(then) || pipe.Mode() != fs.ModeNamedPipe|0o622 {
		t.Errorf("the folder is of %v, and the pipe is %v", folder.ModTime(), pipe.Mode())
	}
}

func TestZerosTakeNoRoom(t *testing.T) {
	want := make([]byte, 64*chunkSize)
	want[chunkSize+1] = 1
	file, err := os.Create(filepath.Join(t.TempDir(), "sparse"))
	check(t, err)
	defer file.Close()
	check(t, new(unpacker).fill(file, bytes.NewReader(want), int64(len(want))))
	got, err := os.ReadFile(file.Name())
	var status syscall.Stat_t
	if check(t, errors.Join(err, syscall.Stat(file.Name(), &status))); !bytes.Equal(got, want) || status.Blocks*512 > int64(len(want))/4 {
		t.Errorf("it has %d bytes in %d blocks", len(got), status.Blocks)
	}
}

func TestAPlatformWithNoVariantGetsTheUsualOne(t *testing.T) {
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	var index v1.ImageIndex = empty.Index
	for _, offered := range []string{"amd64/v3", "amd64/v1", "arm64/v9", "arm64/v8", "arm/v5", "arm/v7"} {
		platform, _ := v1.ParsePlatform("linux/" + offered)
		image, err := mutate.Config(empty.Image, v1.Config{User: offered})
		check(t, err)
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: platform}})
	}
	ref, err := name.ParseReference(server.Listener.Addr().String() + "/test:1")
	check(t, errors.Join(err, remote.WriteIndex(ref, index)))
	for asked, want := range map[string]string{"amd64": "amd64/v1", "arm64": "arm64/v8", "arm": "arm/v7", "arm/v5": "arm/v5"} {
		s := newStore(t)
		check(t, s.PullImage(t.Context(), images.Pull{Ref: ref.String(), Platform: "linux/" + asked}, nil))
		if stored, _, _ := s.LookupImage(t.Context(), ref.String()); stored.Config.User != want {
			t.Errorf("%s gets %q", asked, stored.Config.User)
		}
	}
}

func TestALayerThatNoEngineTakesIsRefused(t *testing.T) {
	for want, header := range map[string]tar.Header{
		"is no file of the image": {Name: "hard", Typeflag: tar.TypeLink, Linkname: "missing"},
		"longer than a path":      {Name: strings.Repeat("a/", 100_000), Typeflag: tar.TypeDir},
	} {
		s := newStore(t)
		if _, _, err := s.Root(t.Context(), load(t, s, imageOf(t, []tar.Header{header}))); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %.200v, not %q", err, want)
		}
	}
}
