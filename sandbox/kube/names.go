package kube

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"strings"

	"github.com/sandform/sandform/schema"
)

// Labels select. An address does not fit in one, so it is an annotation.
const (
	labelProject  = schema.LabelPrefix + "project"
	labelRole     = schema.LabelPrefix + "role"
	labelSandbox  = schema.LabelPrefix + "sandbox"  // the same through every replacement
	labelInstance = schema.LabelPrefix + "instance" // the workload's name
	labelPeer     = schema.LabelPrefix + "peer"     // on the members of any network
	labelNetwork  = schema.LabelPrefix + "network/" // and the network's name

	noteAddress = schema.LabelPrefix + "address"
	noteName    = schema.LabelPrefix + "name" // the name that it was made under, which a copy does not have
	noteOrigin  = schema.LabelPrefix + "origin"
	noteStage   = schema.LabelPrefix + "stage"
	noteParts   = schema.LabelPrefix + "parts"
	noteHolder  = schema.LabelPrefix + "holder"
	noteProbed  = schema.LabelPrefix + "probed"
)

// role is what an object is for.
type role string

const (
	roleResource role = "resource" // a sandbox and its pod, a volume or a network

	roleRun role = "run" // a Job of sandform run, its pod, and what it owns

	roleClosed  role = "closed"  // NetworkPolicy: shuts in every pod of the project
	roleRules   role = "rules"   // NetworkPolicy: what one sandbox may reach, and be reached on
	rolePublish role = "publish" // Service: a sandbox's ports
	rolePeers   role = "peers"   // Service: the names of the members of networks
	roleSecrets role = "secrets" // Secret: a sandbox's
	roleSeal    role = "seal"    // ConfigMap: goes when that Secret does
	roleProbe   role = "probe"   // two pods and their NetworkPolicy
	roleHelper  role = "helper"  // ConfigMap: a part of the helper
	roleImage   role = "image"   // ConfigMap: where an image is, and its configuration
	roleRecord  role = "record"  // ConfigMap: a part of a record
	roleGate    role = "gate"    // ConfigMap: the approval rule
	roleLock    role = "lock"    // Lease
)

// dnsName keeps text that any object's name can start with, and otherwise adds a hash to keep it distinct.
func dnsName(text string) string {
	const longest = 54 // a label has 63 characters, and a suffix follows
	safe := strings.Trim(strings.Map(func(r rune) rune {
		if r >= 'a' && r <= 'z' || r >= '0' && r <= '9' {
			return r
		}
		return '-'
	}, strings.ToLower(text)), "-")
	if safe == "" || safe[0] <= '9' {
		safe = "x" + safe
	}
	if safe == text && len(safe) <= longest {
		return safe
	}
	return safe[:min(len(safe), longest-11)] + "-" + shortHash([]byte(text))
}

func shortHash(data []byte) string {
	sum := sha256.Sum256(data)
	return fmt.Sprintf("%x", sum[:5])
}

func (c *cluster) stem(address schema.Address) string { return dnsName(address.ObjectName(c.project)) }

// newName names a resource's object. Nothing can be renamed, so the old and the new need different names.
func (c *cluster) newName(address schema.Address) string { return c.stem(address) + "-" + nonce() }

func nonce() string { return strings.ToLower(rand.Text()[:8]) }

// supportName names one of the project's supporting objects. No resource's name has such a dot.
func (c *cluster) supportName(r role, suffix string) string {
	return strings.TrimSuffix(dnsName(c.project)+"."+string(r)+"-"+suffix, "-")
}

func (c *cluster) labels(r role) map[string]string {
	return map[string]string{labelProject: dnsName(c.project), labelRole: string(r)}
}

// ours selects the project's objects that have one of these roles, or all for none.
func (c *cluster) ours(roles ...role) string {
	selector := labelProject + "=" + dnsName(c.project)
	if len(roles) > 0 {
		selector += fmt.Sprintf(",%s in (%s)", labelRole, strings.Join(texts(roles), ","))
	}
	return selector
}

func texts[Text ~string](from []Text) (to []string) {
	for _, text := range from {
		to = append(to, string(text))
	}
	return to
}

func (c *cluster) header(k kind, r role, name string) header {
	return header{APIVersion: k.apiVersion, Kind: k.name, kind: k, Metadata: metadata{
		Name: name, Labels: c.labels(r), Annotations: map[string]string{noteName: name},
	}}
}

func (c *cluster) resourceHeader(k kind, address schema.Address, name string) header {
	h := c.header(k, roleResource, name)
	h.Metadata.Annotations[noteAddress] = string(address)
	return h
}

// roleOf returns "" for what the project did not make.
func (c *cluster) roleOf(m metadata) role {
	if m.Labels[labelProject] != dnsName(c.project) || m.Annotations[noteName] != m.Name {
		return ""
	}
	return role(m.Labels[labelRole])
}

// idOf tells an object from another that has been put under its name.
func idOf(m metadata) string { return m.Name + ":" + m.UID }

func splitID(id string) (name, uid string) {
	name, uid, _ = strings.Cut(id, ":")
	return name, uid
}
