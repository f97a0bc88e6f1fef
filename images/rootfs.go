package images

import (
	"archive/tar"
	"context"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"
)

const (
	whiteoutPrefix = ".wh."
	opaqueMarker   = ".wh..wh..opq"
	mostLinkHops   = 40
	longestPath    = 4096 // the kernel's PATH_MAX
)

// position is where an entry lies among an image's layers.
type position struct{ layer, entry int }

// node is a file in an image's merged root.
type node struct {
	header   *tar.Header
	children map[string]*node // nil unless it is a folder
	content  position         // shared by hard links
	layer    int              // the last one that touched it
}

func newFolder(layer int) *node {
	return &node{header: &tar.Header{Typeflag: tar.TypeDir, Mode: 0o755, ModTime: fixedTime()}, children: map[string]*node{}, layer: layer}
}

func (n *node) isFolder() bool { return n != nil && n.children != nil }

// mergeLayers returns the root that the layers add up to. It keeps headers, and no contents.
func mergeLayers(ctx context.Context, layers []opener) (*node, error) {
	root := newFolder(0)
	return root, eachLayerEntry(ctx, layers, func(at position, header *tar.Header, _ io.Reader) error {
		return root.add(at, header)
	})
}

func eachLayerEntry(ctx context.Context, layers []opener, visit func(position, *tar.Header, io.Reader) error) error {
	for layer, open := range layers {
		stream, err := open()
		if err != nil {
			return err
		}
		at := position{layer: layer}
		err = eachEntry(stream, func(header *tar.Header, content io.Reader) error {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			at.entry++
			return visit(at, header, content)
		})
		_ = stream.Close()
		if err != nil {
			return fmt.Errorf("reading layer %d of the image: %w", layer+1, err)
		}
	}
	return nil
}

func segments(name string) []string {
	return strings.FieldsFunc(name, func(r rune) bool { return r == '/' })
}

// add applies one entry as an overlay filesystem does: a parent is a folder, whatever a lower layer had there.
func (n *node) add(at position, header *tar.Header) error {
	if len(header.Name) > longestPath {
		return fmt.Errorf("the name %.40q… is longer than a path can be", header.Name)
	}
	dir, name := path.Split(path.Clean("/" + header.Name))
	if name == "" || header.Typeflag == tar.TypeXGlobalHeader {
		return nil
	}
	parent := n
	for _, segment := range segments(dir) {
		if !parent.children[segment].isFolder() {
			parent.children[segment] = newFolder(at.layer)
		}
		parent = parent.children[segment]
		parent.layer = at.layer
	}
	hidden, isWhiteout := strings.CutPrefix(name, whiteoutPrefix)
	switch {
	case name == opaqueMarker:
		parent.dropBelow(at.layer)
	case isWhiteout:
		if old := parent.children[hidden]; old != nil && old.layer < at.layer {
			delete(parent.children, hidden)
		} else if old != nil {
			old.dropBelow(at.layer)
		}
	case header.Typeflag == tar.TypeDir:
		if !parent.children[name].isFolder() {
			parent.children[name] = newFolder(at.layer)
		}
		parent.children[name].header, parent.children[name].layer = header, at.layer
	case header.Typeflag == tar.TypeLink:
		target := n.at(path.Clean("/" + header.Linkname))
		if target == nil || target.isFolder() {
			return fmt.Errorf("%q is a hard link to %q, which is no file of the image", header.Name, header.Linkname)
		}
		parent.children[name] = &node{header: target.header, content: target.content, layer: at.layer}
	default:
		parent.children[name] = &node{header: header, content: at, layer: at.layer}
	}
	return nil
}

func (n *node) dropBelow(layer int) {
	maps.DeleteFunc(n.children, func(_ string, child *node) bool { return child.layer < layer })
	for _, child := range n.children {
		child.dropBelow(layer)
	}
}

// at returns the node at a clean path, following no link, or nil.
func (n *node) at(name string) *node {
	for _, segment := range segments(name) {
		if n = n.children[segment]; n == nil {
			return nil
		}
	}
	return n
}

// resolve follows every symbolic link in a path. What it returns need not exist.
func (n *node) resolve(name string) (string, error) {
	resolved, rest := "/", segments(name)
	for hops := 0; len(rest) > 0; {
		next := path.Join(resolved, rest[0])
		rest = rest[1:]
		link := n.at(next)
		if link == nil || link.header.Typeflag != tar.TypeSymlink {
			resolved = next
			continue
		}
		if hops++; hops > mostLinkHops {
			return "", fmt.Errorf("%q leads into a loop of symbolic links in the image", name)
		}
		if path.IsAbs(link.header.Linkname) {
			resolved = "/"
		}
		rest = append(segments(link.header.Linkname), rest...)
	}
	return resolved, nil
}

// walk visits everything under a folder in order of name, parents first.
func (n *node) walk(dir string, visit func(name string, file *node) error) error {
	for _, base := range slices.Sorted(maps.Keys(n.children)) {
		name, child := path.Join(dir, base), n.children[base]
		if err := visit(name, child); err != nil {
			return err
		}
		if err := child.walk(name, visit); err != nil {
			return err
		}
	}
	return nil
}

// headerAs returns the node's header under another name.
func (n *node) headerAs(name string) *tar.Header {
	header := *n.header
	header.Name, header.Format = name, tar.FormatPAX
	if n.isFolder() {
		header.Name += "/"
	}
	if header.Typeflag == tar.TypeGNUSparse {
		header.Typeflag = tar.TypeReg
	}
	return &header
}

func (n *node) isRegular() bool {
	return n != nil && (n.header.Typeflag == tar.TypeReg || n.header.Typeflag == tar.TypeGNUSparse)
}
