package docker

import (
	"crypto/rand"
	"strings"

	"github.com/docker/docker/api/types/filters"

	"github.com/sandform/sandform/schema"
)

const (
	labelProject = schema.LabelPrefix + "project"
	labelAddress = schema.LabelPrefix + "address"
	labelRole    = schema.LabelPrefix + "role"
	labelOrigin  = schema.LabelPrefix + "origin"
	labelRecord  = schema.LabelPrefix + "record"
	labelHolder  = schema.LabelPrefix + "holder"
	labelGate    = schema.LabelPrefix + "gate"
	labelAsked   = schema.LabelPrefix + "asked"
	labelCopyOf  = schema.LabelPrefix + "copy-of"
)

// role is what one of the runtime's own supporting objects is for. Each is named
// OWNER.ROLE or OWNER.ROLE-SUFFIX, and no resource's name has such a dot.
type role string

const (
	roleResource role = "resource" // not a supporting object

	roleGateway role = "gateway" // container: holds a sandbox's published ports
	roleWarden  role = "warden"  // container: serves the folders of a sandbox's hidden files
	roleEgress  role = "egress"  // container: a sandbox's way out
	roleRules   role = "rules"   // volume: the state of that
	roleLink    role = "link"    // volume: a sandbox's sockets to its companions
	roleSecrets role = "secrets" // volume: a sandbox's secrets

	roleSeed    role = "seed"    // container: never runs; volumes are filled through it
	roleGate    role = "gate"    // container: the approval rule, in its labels
	roleHelper  role = "helper"  // volume: the helper
	rolePublish role = "publish" // network: the gateways'
	roleRecord  role = "record"  // volume: a record, in its labels
	roleCopied  role = "copied"  // volume: says that a moved volume's copy is whole
	roleLock    role = "lock"    // volume: a claim on the lock
)

// asideSuffix ends the name of a sandbox that is being replaced.
const asideSuffix = ".old"

// supportName names a supporting object of the sandbox at address, or of the project when that is "".
func (e *Engine) supportName(address schema.Address, r role, suffix string) string {
	owner := e.project
	if address != "" {
		owner = address.ObjectName(e.project)
	}
	return strings.TrimSuffix(owner+"."+string(r)+"-"+suffix, "-")
}

// roleOf returns the role of a labelled object, if its name bears the label out.
func (e *Engine) roleOf(name string, labels map[string]string) role {
	r := role(labels[labelRole])
	stem := e.supportName(schema.Address(labels[labelAddress]), r, "")
	if r != "" && (name == stem || strings.HasPrefix(name, stem+"-")) {
		return r
	}
	return roleResource
}

func (e *Engine) labels(address schema.Address, r role) map[string]string {
	return map[string]string{labelProject: e.project, labelAddress: string(address), labelRole: string(r)}
}

// ours selects what carries the project's label, and any further filters.
func (e *Engine) ours(more ...filters.KeyValuePair) filters.Args {
	return filters.NewArgs(append(more, filters.Arg("label", labelProject+"="+e.project))...)
}

func withRole(r role) filters.KeyValuePair { return filters.Arg("label", labelRole+"="+string(r)) }

func nonce() string { return strings.ToLower(rand.Text()[:10]) }
