package kube

import (
	"bytes"
	"context"
	"path"
	"slices"
	"strings"

	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/sandbox/helper/wire"
	"github.com/sandform/sandform/schema"
)

// secretFiles returns what the sandbox finds in schema.SecretsDir, by name.
func secretFiles(request sandbox.Request) map[string][]byte {
	files, variables := map[string][]byte{}, slices.Clone(request.Passed)
	for _, s := range request.Spec.Sandbox.Secrets {
		if s.As == schema.AsFile {
			files[s.Name] = bytes.Clone(request.Secrets[s.Name])
		} else {
			variables = append(variables, s.Name+"="+string(request.Secrets[s.Name]))
		}
	}
	if len(variables) > 0 {
		files[path.Base(wire.Environment)] = []byte(strings.Join(variables, "\x00") + "\x00")
	}
	return files
}

// A plan may not read Secrets. But an immutable one changes only by being deleted, and the cluster
// then collects what it owned. So each owns an empty ConfigMap, its seal, which a plan can list.

func sealName(workload string) string { return workload + "." + string(roleSeal) }

func ownedBy(owner header) []ownerReference {
	return []ownerReference{{owner.APIVersion, owner.Kind, owner.Metadata.Name, owner.Metadata.UID}}
}

func (c *cluster) putSecret(ctx context.Context, workload header, files map[string][]byte) error {
	name := workload.Metadata.Name
	private := secret{header: c.header(secrets, roleSecrets, name), Immutable: true, Data: files}
	private.Metadata.OwnerReferences = ownedBy(workload)
	written, err := c.apply(ctx, private)
	if err != nil {
		return err
	}
	seal := c.header(configMaps, roleSeal, sealName(name))
	seal.Metadata.OwnerReferences = ownedBy(written)
	_, err = c.apply(ctx, seal)
	return err
}

// checkSeals notes the sandboxes, by their workloads' names, whose Secret is not the one that apply wrote.
func (c *cluster) checkSeals(ctx context.Context, holders map[string]*schema.Sandbox) error {
	if len(holders) == 0 {
		return nil
	}
	seals, err := list[header](ctx, c, configMaps, c.ours(roleSeal))
	whole := map[string]bool{}
	for _, seal := range seals {
		whole[seal.Metadata.Name] = len(seal.Metadata.OwnerReferences) > 0
	}
	for name, s := range holders {
		if !whole[sealName(name)] {
			unmanaged := comparison{found: s.Unmanaged}
			unmanaged.note("secret", "deleted or replaced")
			s.Unmanaged = unmanaged.found
		}
	}
	return err
}
