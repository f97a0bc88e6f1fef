package docker

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"
	"strings"

	"github.com/docker/docker/api/types/container"

	"github.com/sandform/sandform/internal/printable"
)

// fill unpacks an archive, whose names start at the root, into the volumes that a seed has at dirs.
func (e *Engine) fill(ctx context.Context, seed string, dirs []string, open func() (io.Reader, error)) error {
	if !e.podman {
		archive, err := open()
		if err != nil {
			return err
		}
		return e.client.CopyToContainer(ctx, seed, "/", archive, container.CopyToContainerOptions{})
	}
	for _, dir := range dirs { // Podman writes only to the one volume that holds the destination
		// After its first copy into a volume, Podman gives that to the container's user. So the first is of nothing.
		nothing, _ := archiveOf(nil)
		if err := e.putOnPodman(ctx, seed, dir, nothing); err != nil {
			return err
		}
		archive, err := open()
		if err != nil {
			return err
		}
		reader := renamed(io.NopCloser(archive), func(name string) (string, bool) {
			rest, under := strings.CutPrefix(path.Clean("/"+name)+"/", dir+"/")
			return path.Clean("./" + rest), under
		})
		if err := errors.Join(e.putOnPodman(ctx, seed, dir, reader), reader.Close()); err != nil {
			return err
		}
	}
	return nil
}

// archiveAt returns a path of a container, under its own name. Podman leaves that out for the top of a volume.
func (e *Engine) archiveAt(ctx context.Context, id, at string) (io.ReadCloser, error) {
	archive, _, err := e.client.CopyFromContainer(ctx, id, at)
	if err != nil || !e.podman {
		return archive, err
	}
	var top *string
	return renamed(archive, func(name string) (string, bool) {
		if top == nil {
			if top = new(""); path.Clean("/"+name) == "/" {
				*top = path.Base(at)
			}
		}
		return path.Join(*top, name), true
	}), nil
}

// renamed streams the entries of an archive that rename keeps, under the names that it gives, and closes the archive.
func renamed(archive io.ReadCloser, rename func(name string) (string, bool)) io.ReadCloser {
	reader, writer := io.Pipe()
	go func() {
		defer archive.Close()
		writer.CloseWithError(copyRenamed(tar.NewWriter(writer), tar.NewReader(archive), rename))
	}()
	return reader
}

func copyRenamed(target *tar.Writer, source *tar.Reader, rename func(name string) (string, bool)) error {
	for {
		header, err := source.Next()
		if errors.Is(err, io.EOF) {
			return target.Close()
		} else if err != nil {
			return err
		}
		var kept bool
		if header.Name, kept = rename(header.Name); !kept {
			continue
		}
		if header.Format = tar.FormatPAX; header.Typeflag == tar.TypeLink { // the new names may be longer
			header.Linkname, _ = rename(header.Linkname)
		}
		if err := target.WriteHeader(header); err != nil {
			return err
		}
		if _, err := io.Copy(target, source); err != nil { //nolint:gosec // it is only passed on
			return err
		}
	}
}

// putOnPodman keeps the files' owners, which Podman does only on a word that Docker's client cannot send.
func (e *Engine) putOnPodman(ctx context.Context, id, dir string, archive io.Reader) error {
	target := e.base + "/containers/" + id + "/archive?" + url.Values{"path": {dir}, "copyUIDGID": {"false"}}.Encode()
	request, err := http.NewRequestWithContext(ctx, http.MethodPut, target, archive)
	if err != nil {
		return err
	}
	response, err := e.client.HTTPClient().Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		said, _ := io.ReadAll(io.LimitReader(response.Body, 1<<10))
		return fmt.Errorf("filling a volume: %s", printable.Line(string(said)))
	}
	return nil
}
