package kube

import (
	"context"
	"fmt"
	"slices"
	"sync"
)

// partSize is what one ConfigMap is given of something larger. The limit is 1 MiB.
const partSize = 1000 << 10

// helperCopy is one build of the helper, in ConfigMaps that every sandbox of the project shares.
type helperCopy struct {
	Arch  string `json:"arch"`
	Hash  string `json:"hash"`
	Parts int    `json:"parts"`
}

const joinerFile = "join"

func partFile(i int) string { return fmt.Sprint("part-", i) }

func (c *cluster) helperNames(h helperCopy) (names []string) {
	for i := range h.Parts {
		names = append(names, c.supportName(roleHelper, fmt.Sprint(h.Hash, "-", i)))
	}
	return names
}

// install puts the helper in the namespace, unless it is there.
func (c *cluster) install(ctx context.Context, arch string) (helperCopy, error) {
	stored, _ := c.helpers.LoadOrStore(arch, sync.OnceValues(func() (helperCopy, error) { return c.upload(ctx, arch) }))
	once, _ := stored.(func() (helperCopy, error))
	installed, err := once()
	if err != nil {
		return installed, fmt.Errorf("installing the helper: %w", err)
	}
	return installed, nil
}

// helperParts returns what each of the helper's ConfigMaps holds.
func (c *cluster) helperParts(ctx context.Context, arch string) (_ helperCopy, parts []map[string][]byte, err error) {
	join, err := joiner(arch)
	if err != nil {
		return helperCopy{}, nil, err
	}
	program, err := c.tools.Helper(ctx, arch)
	if err != nil {
		return helperCopy{}, nil, err
	}
	for part := range slices.Chunk(program, partSize) {
		parts = append(parts, map[string][]byte{partFile(len(parts)): part})
	}
	parts[0][joinerFile] = join
	return helperCopy{Arch: arch, Hash: shortHash(slices.Concat(join, program)), Parts: len(parts)}, parts, nil
}

func (c *cluster) upload(ctx context.Context, arch string) (helperCopy, error) {
	installed, parts, err := c.helperParts(ctx, arch)
	if err != nil {
		return helperCopy{}, err
	}
	present, err := list[header](ctx, c, configMaps, c.ours(roleHelper))
	for i, name := range c.helperNames(installed) {
		if err == nil && !slices.ContainsFunc(present, func(h header) bool { return h.Metadata.Name == name }) {
			_, err = c.apply(ctx, configMap{header: c.header(configMaps, roleHelper, name), Immutable: true, BinaryData: parts[i]})
		}
	}
	return installed, err
}
