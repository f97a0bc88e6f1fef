package images

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/sandform/sandform/internal/atomicfile"
	"github.com/sandform/sandform/internal/userdir"
)

const cacheLife = 30 * 24 * time.Hour

// cached is the path of something that can be worked out again, or "" with no cache folder. A failure to read or write it only costs time.
type cached string

func cachedAs(folder string, key ...string) cached {
	cache, err := userdir.Cache()
	if err != nil {
		return ""
	}
	return cached(filepath.Join(cache, folder, fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q", key)))))
}

func (c cached) read() []byte {
	data, _ := os.ReadFile(string(c))
	return data
}

// write also drops the old files beside it.
func (c cached) write(data []byte) {
	if c == "" {
		return
	}
	folder := filepath.Dir(string(c))
	others, _ := os.ReadDir(folder)
	for _, other := range others {
		if info, err := other.Info(); err == nil && time.Since(info.ModTime()) > cacheLife {
			_ = os.Remove(filepath.Join(folder, other.Name()))
		}
	}
	_ = atomicfile.Write(string(c), data, 0o600)
}
