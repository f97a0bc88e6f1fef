package audit

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/sandform/sandform/audit/scan"
	"github.com/sandform/sandform/schema"
)

// parser reads a baseline one entry at a time, so that it knows the line of any mistake.
type parser struct{ *json.Decoder }

// parse returns a baseline, or an error and its offset in text.
func parse(text []byte) (*Baseline, int64, error) {
	const mend = "mend it, or record the baseline again"
	var header struct{ Version int }
	err := json.Unmarshal(text, &header)
	versionAt := int64(max(bytes.Index(text, []byte(`"version"`)), 0))
	if syntax := new(json.SyntaxError); errors.As(err, &syntax) {
		return nil, max(syntax.Offset-1, 0), fmt.Errorf("%w; %s", err, mend)
	}
	switch {
	case err != nil || header.Version < 1:
		return nil, versionAt, fmt.Errorf(`a baseline is an object with "version": %d; %s`, formatVersion, mend)
	case header.Version > formatVersion:
		return nil, versionAt, fmt.Errorf("this baseline has version %d, from a newer Sandform; upgrade to read it", header.Version)
	}

	p := parser{json.NewDecoder(bytes.NewReader(text))}
	p.DisallowUnknownFields()
	b := &Baseline{instances: map[schema.Address]variation{}}
	err = p.object(func(key string) error {
		switch key {
		case "version":
			return p.Decode(&header.Version)
		case "instances":
			return p.object(func(address string) (err error) {
				b.instances[schema.Address(address)], err = p.variation()
				return err
			})
		}
		return p.member(key, &b.shared)
	})
	if err != nil {
		return nil, p.InputOffset(), fmt.Errorf("%s; %s", strings.TrimPrefix(err.Error(), "json: "), mend)
	}
	return b, 0, nil
}

func (p parser) variation() (variation, error) {
	var own variation
	err := p.object(func(key string) error {
		if key == "without" {
			return p.object(func(key string) error { return p.member(key, &own.Without) })
		}
		return p.member(key, &own.inside)
	})
	return own, err
}

func (p parser) member(key string, into *inside) error {
	switch key {
	case "files":
		return entries(p, &into.Files, File.validate)
	case "processes":
		return entries(p, &into.Processes, func(Process) error { return nil })
	case "ports":
		return entries(p, &into.Ports, Port.validate)
	case "globals":
		return entries(p, &into.Globals, func(Name) error { return nil })
	case "altered_builtins":
		return entries(p, &into.Altered, func(Patch) error { return nil })
	}
	return fmt.Errorf("unknown field %q", key)
}

func (p parser) object(member func(key string) error) error {
	return p.between('{', func() error {
		token, err := p.Token()
		if err != nil {
			return err
		}
		key, _ := token.(string)
		return member(key)
	})
}

func entries[T any](p parser, into *[]T, validate func(T) error) error {
	return p.between('[', func() error {
		var entry T
		if err := p.Decode(&entry); err != nil {
			return err
		}
		*into = append(*into, entry)
		return validate(entry)
	})
}

func (p parser) between(open json.Delim, each func() error) error {
	if token, err := p.Token(); err != nil || token != open {
		return fmt.Errorf("expected %s", open)
	}
	for p.More() {
		if err := each(); err != nil {
			return err
		}
	}
	_, err := p.Token()
	return err
}

func (f File) validate() error {
	_, modeErr := strconv.ParseUint(f.Mode, 8, 12)
	types := []scan.Type{scan.Regular, scan.Folder, scan.Link, scan.Pipe, scan.Socket, scan.Device}
	switch name := string(f.Path); {
	case !path.IsAbs(name) || path.Clean(name) != name:
		return fmt.Errorf("%q is not a clean, absolute path", name)
	case f.Change == Removed:
		return nil
	case f.Change != Added && f.Change != Changed:
		return fmt.Errorf("the change %q is not added, changed or removed", f.Change)
	case !slices.Contains(types, f.Type):
		return fmt.Errorf("the type %q is not one of %q", f.Type, types)
	case f.Type != scan.Link && (modeErr != nil || len(f.Mode) != 4):
		return fmt.Errorf("the mode %q is not four octal digits", f.Mode)
	}
	return nil
}

func (p Port) validate() error {
	if _, err := netip.ParseAddr(p.Address); err != nil || p.Number == 0 || p.Protocol != "tcp" && p.Protocol != "udp" {
		return errors.New("a port needs a protocol (tcp or udp), a port number and an IP address")
	}
	return nil
}
