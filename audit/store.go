package audit

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandform/sandform/internal/atomicfile"
	"github.com/sandform/sandform/internal/textfile"
	"github.com/sandform/sandform/schema"
)

const (
	formatVersion = 1
	// MaxSize is the largest baseline. A file takes about 200 bytes of it.
	MaxSize = 128 << 20
)

// Path returns the file that holds the baseline of an address's block, for a configuration in dir.
func Path(dir string, address schema.Address) string {
	return filepath.Join(dir, "baselines", address.FileName()+".json")
}

// Load reads the baseline of an address's block. It returns nil if there is none.
func Load(dir string, address schema.Address) (*Baseline, error) {
	return LoadWith(Read, dir, address)
}

// Read returns the text of a baseline's file, which may be larger than other files.
func Read(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	raw, err := io.ReadAll(io.LimitReader(file, MaxSize+1))
	if err != nil {
		return nil, err
	} else if len(raw) > MaxSize {
		return nil, fmt.Errorf("%s is larger than the limit of %d MiB", path, MaxSize>>20)
	}
	return textfile.Decode(path, raw)
}

// LoadWith is Load from wherever read finds its files.
func LoadWith(read func(path string) ([]byte, error), dir string, address schema.Address) (*Baseline, error) {
	path := Path(dir, address)
	text, err := read(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil //nolint:nilnil // having none is not an error
	} else if err != nil {
		return nil, err
	}
	b, offset, err := parse(text)
	if err != nil {
		line := 1 + bytes.Count(text[:min(offset, int64(len(text)))], []byte("\n"))
		return nil, fmt.Errorf("%s:%d: %w", path, line, err)
	}
	return b, nil
}

// Save writes the baseline, sorted and with one entry a line, so that a diff of it reads well.
func (b *Baseline) Save(dir string, address schema.Address) error {
	members := append([]string{fmt.Sprintf(`"version": %d`, formatVersion)}, b.shared.members()...)
	var instances []string
	for _, instance := range slices.Sorted(maps.Keys(b.instances)) {
		differs := b.instances[instance]
		own := differs.members()
		if !differs.Without.empty() {
			own = append(own, `"without": `+block("{", differs.Without.members(), "}"))
		}
		instances = append(instances, oneLine(instance)+": "+block("{", own, "}"))
	}
	if instances != nil {
		members = append(members, `"instances": `+block("{", instances, "}"))
	}
	path, text := Path(dir, address), block("{", members, "}")+"\n"
	if len(text) > MaxSize {
		return fmt.Errorf("%s would be over the limit of %d MiB; ignore the folders that hold most files", path, MaxSize>>20)
	}
	return atomicfile.Write(path, []byte(text), 0o644)
}

func (c contents) members() []string {
	return slices.Concat(list("files", c.Files), list("processes", c.Processes), list("ports", c.Ports))
}

func list[T item[T]](name string, items []T) []string {
	if len(items) == 0 {
		return nil
	}
	return []string{`"` + name + `": ` + block("[", spell(items), "]")}
}

func spell[T item[T]](items []T) (lines []string) {
	for _, each := range setOf(items) {
		lines = append(lines, oneLine(each))
	}
	return lines
}

func block(open string, members []string, end string) string {
	return open + strings.ReplaceAll("\n"+strings.Join(members, ",\n"), "\n", "\n  ") + "\n" + end
}

func oneLine[T any](value T) string {
	var line strings.Builder
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // plain strings and numbers always encode
	return strings.TrimSuffix(line.String(), "\n")
}
