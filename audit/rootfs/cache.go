package rootfs

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/sandform/sandform/audit/scan"
	"github.com/sandform/sandform/internal/atomicfile"
	"github.com/sandform/sandform/internal/userdir"
)

const (
	// cacheFolder changes with the format of an index.
	cacheFolder = "image-index-1"
	cacheLife   = 30 * 24 * time.Hour
)

// slot holds the index of one image, for whoever has the turn.
type slot struct {
	turn  chan struct{}
	index *Index
}

// slots is by image ID, which names the same contents on every engine.
var slots sync.Map

// IndexOf returns the index of an image. It calls flatten, for the image's root
// as a tar stream, only if neither this process nor the user's cache has it.
func IndexOf(ctx context.Context, imageID string, flatten func() (io.ReadCloser, error)) (*Index, error) {
	stored, _ := slots.LoadOrStore(imageID, &slot{turn: make(chan struct{}, 1)})
	own, _ := stored.(*slot)
	select {
	case own.turn <- struct{}{}:
		defer func() { <-own.turn }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	var err error
	if own.index == nil {
		own.index, err = loadOrBuild(imageID, flatten)
	}
	return own.index, err
}

func loadOrBuild(imageID string, flatten func() (io.ReadCloser, error)) (*Index, error) {
	cache, noCache := userdir.Cache()
	file := filepath.Join(cache, cacheFolder, fmt.Sprintf("%x", sha256.Sum256([]byte(imageID))))
	if noCache == nil {
		data, _ := os.ReadFile(file)
		if index, ok := parseIndex(data); ok {
			return index, nil
		}
	}
	root, err := flatten()
	if err != nil {
		return nil, err
	}
	defer root.Close()
	var entries []scan.Entry
	err = tarReader{
		top:  "/",
		skip: func(name string) bool { return name == "/" },
		emit: func(entry scan.Entry) error { entries = append(entries, entry); return nil },
	}.read(root)
	if err != nil {
		return nil, err
	}
	index := newIndex(entries)
	if noCache == nil {
		evict(filepath.Dir(file))
		_ = atomicfile.Write(file, index.data, 0o600) // without a cache, the next run builds it again
	}
	return index, nil
}

// evict keeps the cache from growing with every image that was ever built.
func evict(dir string) {
	files, _ := os.ReadDir(dir)
	for _, file := range files {
		if info, err := file.Info(); err == nil && time.Since(info.ModTime()) > cacheLife {
			_ = os.Remove(filepath.Join(dir, file.Name()))
		}
	}
}
