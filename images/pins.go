package images

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/sandform/sandform/internal/atomicfile"
	"github.com/sandform/sandform/internal/textfile"
)

// PinsFile is the name of the lock file, in the configuration's folder.
const PinsFile = "sandform.lock.hcl"

// Pins holds the digests that references resolve to. It is safe for concurrent use.
type Pins struct {
	path string

	mu      sync.Mutex
	saved   map[pinKey]string
	digests map[pinKey]string
	used    map[pinKey]bool
	fresh   map[pinKey]bool // a registry gave it in this run
}

// pinKey is a tag, or an index's repo@digest with one of its platforms.
type pinKey struct{ ref, platform string }

func (k pinKey) compare(other pinKey) int {
	return cmp.Or(cmp.Compare(k.ref, other.ref), cmp.Compare(k.platform, other.platform))
}

// LoadPins reads the lock file in dir. An absent one holds no pins.
func LoadPins(dir string) (*Pins, error) {
	path := filepath.Join(dir, PinsFile)
	text, err := textfile.Read(path)
	digests := map[pinKey]string{}
	if err == nil {
		digests, err = parsePins(text, path)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return &Pins{path: path, saved: maps.Clone(digests), digests: digests, used: map[pinKey]bool{}, fresh: map[pinKey]bool{}}, nil
}

// Save writes the lock file if a pin has changed. The file goes with its last pin.
func (p *Pins) Save() (changed bool, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if maps.Equal(p.saved, p.digests) {
		return false, nil
	}
	if len(p.digests) > 0 {
		err = atomicfile.Write(p.path, formatPins(p.digests, slices.SortedFunc(maps.Keys(p.digests), pinKey.compare)), 0o644)
	} else if err = os.Remove(p.path); errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	if err != nil {
		return false, fmt.Errorf("saving the image pins: %w", err)
	}
	p.saved = maps.Clone(p.digests)
	return true, nil
}

// Changed reports whether there is anything to save.
func (p *Pins) Changed() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return !maps.Equal(p.saved, p.digests)
}

// Prune drops the pins that no Resolve has used since they were loaded.
func (p *Pins) Prune() {
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.digests, func(key pinKey, _ string) bool { return !p.used[key] })
}

// use returns a pin, or "".
func (p *Pins) use(key pinKey) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.used[key] = true
	return p.digests[key]
}

// settle pins a digest and returns it. The first of a run wins, so a tag that moves meanwhile still means one image.
func (p *Pins) settle(key pinKey, digest string) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.fresh[key] {
		p.digests[key], p.fresh[key], p.used[key] = digest, true, true
	}
	return p.digests[key]
}
