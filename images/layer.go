package images

import (
	"archive/tar"
	"context"
	"fmt"
	"io"
	"path"
)

// newLayer places host files in a base's root.
type newLayer struct {
	root   *node
	number int
	files  map[*node]*hostFile
}

// writeLayer writes the copies and the working directory. The folders that lead to them are
// repeated as the base has them, because a layer that leaves one out resets its mode and owner.
func (r *recipe) writeLayer(ctx context.Context, w io.Writer, below []opener) error {
	root, err := mergeLayers(ctx, below)
	if err != nil {
		return err
	}
	layer := newLayer{root: root, number: len(below), files: map[*node]*hostFile{}}
	for _, step := range r.copies {
		if err := layer.copy(step); err != nil {
			return fmt.Errorf("cannot copy %s to %s: %w", step.source, step.target, err)
		}
	}
	if _, err := layer.folder(r.settings.Workdir); err != nil {
		return fmt.Errorf("cannot make the workdir %s: %w", r.settings.Workdir, err)
	}

	archive, buffer := tar.NewWriter(interruptible(ctx, w)), make([]byte, bufferSize)
	err = root.walk("", func(name string, entry *node) error {
		if file := layer.files[entry]; file != nil {
			return file.writeTo(archive, name, buffer)
		}
		if entry.layer == layer.number {
			return archive.WriteHeader(entry.headerAs(name))
		}
		return nil
	})
	if err != nil {
		return err
	}
	return archive.Close()
}

func (l *newLayer) copy(step copyStep) error {
	target := path.Clean(step.target)
	resolved, err := l.root.resolve(target)
	if !step.intoFolder() && (err != nil || !l.root.at(resolved).isFolder()) {
		return l.place(target, &step.files[0])
	}
	if _, err := l.folder(target); err != nil {
		return err
	}
	for i := range step.files {
		if err := l.place(path.Join(target, step.files[i].name), &step.files[i]); err != nil {
			return err
		}
	}
	return nil
}

// place adds one file. It replaces a link at its own name, and never writes through it.
func (l *newLayer) place(name string, file *hostFile) error {
	if file.kind == tar.TypeDir {
		_, err := l.folder(name)
		return err
	}
	parent, err := l.folder(path.Dir(name))
	if err != nil {
		return err
	}
	if parent.children[path.Base(name)].isFolder() {
		return fmt.Errorf("%q is a folder in the image", name)
	}
	entry := &node{header: file.header(name), layer: l.number}
	parent.children[path.Base(name)], l.files[entry] = entry, file
	return nil
}

// folder returns the folder that a path leads to, making what is missing.
func (l *newLayer) folder(name string) (*node, error) {
	resolved, err := l.root.resolve(name)
	if err != nil {
		return nil, err
	}
	folder, reached := l.root, "/"
	for _, segment := range segments(resolved) {
		if folder.children[segment] == nil {
			folder.children[segment] = newFolder(l.number)
		}
		folder, reached = folder.children[segment], path.Join(reached, segment)
		if !folder.isFolder() {
			return nil, fmt.Errorf("%q is a file in the image", reached)
		}
		folder.layer = l.number
	}
	return folder, nil
}
