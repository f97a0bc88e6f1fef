//go:build linux && (amd64 || arm64)

package process

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/sandbox/process/child"
	"github.com/sandform/sandform/schema"
	"github.com/sandform/sandform/state/local"
)

func withheldBy(proc fs.FS, root bool) error {
	is := func(path, value string) bool {
		text, err := fs.ReadFile(proc, path)
		return err == nil && strings.TrimSpace(string(text)) == value
	}
	switch {
	case is("sys/user/max_user_namespaces", "0"):
		return errors.New("user namespaces are turned off here; turn them on with sysctl user.max_user_namespaces=15000, or use Docker")
	case root:
	case is("sys/kernel/unprivileged_userns_clone", "0"):
		return errors.New("only root may make user namespaces here; allow it with sysctl kernel.unprivileged_userns_clone=1, or use Docker")
	case is("sys/kernel/apparmor_restrict_unprivileged_userns", "1") && is("self/attr/apparmor/current", "unconfined"):
		return errors.New(`AppArmor withholds user namespaces here; give sandform a profile with the rule "userns,", ` +
			"or set sysctl kernel.apparmor_restrict_unprivileged_userns=0")
	}
	return nil
}

const useDocker = ` Remove it, or use runtime = "docker".`

func (s *site) Check(ctx context.Context, proposals []sandbox.Proposal, leaving func(schema.Address) bool) (objections []sandbox.Objection, err error) {
	_, landlock := child.LandlockABI()
	withheld := errors.Join(landlock, withheldNamespaces())
	var own *sandbox.Inventory
	for _, p := range proposals {
		object := func(field, reason string) {
			objections = append(objections, sandbox.Objection{Address: p.Address, Field: field, Reason: reason})
		}
		spec := p.Spec.Sandbox
		if p.Spec.Network != nil {
			object("", "The process runtime has no shared networks."+useDocker)
		}
		if spec == nil {
			continue
		}
		if withheld != nil {
			object("", schema.Sentence(withheld))
		}
		s.checkSupport(spec, p.Sets, object)
		if len(spec.Network.Publish) > 0 && own == nil {
			if own, err = s.Observe(ctx); err != nil {
				return nil, err
			}
		}
		for _, port := range spec.Network.Publish {
			if host, _, _ := port.Split(); !freedBy(own, port, leaving) && sandbox.PortInUse(ctx, port) {
				object("network.publish", fmt.Sprintf("The port %s is taken by a program or a sandbox on this machine; free it, or publish another.", host))
			}
		}
	}
	return objections, nil
}

func freedBy(own *sandbox.Inventory, port schema.Port, leaving func(schema.Address) bool) bool {
	for _, object := range own.Objects {
		if object.Spec.Sandbox == nil || !object.Running || !leaving(object.Address) {
			continue
		}
		for _, held := range object.Spec.Sandbox.Network.Publish {
			if held.Collides(port) {
				return true
			}
		}
	}
	return false
}

func (s *site) checkSupport(spec *schema.Sandbox, sets func(string) bool, object func(field, reason string)) {
	privileges := spec.Privileges
	for _, setting := range []struct {
		field string
		set   bool
	}{
		{"network.join", len(spec.Network.Join) > 0}, {"oci_runtime", spec.OCIRuntime != ""},
		{"privileges.capabilities", len(privileges.Capabilities) > 0}, {"privileges.privileged", privileges.Privileged},
		{"privileges.devices", len(privileges.Devices) > 0}, {"privileges.seccomp", privileges.Seccomp != schema.SeccompDefault},
	} {
		if setting.set {
			object(setting.field, "The process runtime cannot give a sandbox "+setting.field+"."+useDocker)
		}
	}
	const delegate = " Run under systemd-run --user --scope, which has one."
	l := s.limiter()
	for _, limit := range [][2]string{{"limits.cpus", cpu}, {"limits.pids", pids}, {"limits.swap", memory}} {
		if by := l.enforcer(limit[1]); sets(limit[0]) && (by == "" || limit[0] == "limits.swap" && by == byRlimit) {
			object(limit[0], fmt.Sprintf("Only a cgroup can enforce %s here, and this user may not make one.%s", limit[0], delegate))
		}
	}
}

func (s *site) Diagnose(ctx context.Context) []sandbox.Diagnosis {
	trial := sandbox.Diagnosis{Subject: "process sandbox", Finding: "namespaces, Landlock, seccomp and no_new_privs work", OK: true}
	spec := &schema.Sandbox{
		User: schema.UserOf(65534, 65534), Filesystem: schema.Filesystem{System: true}, Limits: schema.Limits{Memory: 1 << 30, CPUs: 1, Pids: 64},
	}
	request := sandbox.Request{Address: schema.DefaultSandbox, Spec: schema.Spec{Sandbox: spec}}
	abi, err := child.LandlockABI()
	if err = errors.Join(err, withheldNamespaces()); err == nil {
		_, err = s.Run(ctx, request, sandbox.Command{Args: []string{"true"}, Workdir: "/", Stdout: io.Discard, Stderr: io.Discard})
	}
	if err != nil {
		trial.Finding, trial.OK = err.Error(), false
	}
	found := []sandbox.Diagnosis{trial, {Subject: "process limits", Finding: s.limiter().String(), OK: true}}
	if abi > 0 {
		finding := fmt.Sprint("ABI ", abi)
		if abi < child.SocketsLandlock {
			finding += "; a Unix socket in a read grant can be connected to"
		}
		found = append(found, sandbox.Diagnosis{Subject: "Landlock", Finding: finding, OK: true})
	}
	if records, _ := s.List("", local.RecordPrefix); s.project != "" && len(records) > 0 {
		found = append(found, sandbox.Diagnosis{Subject: "record", Finding: "in " + filepath.Clean(records[len(records)-1]), OK: true})
	}
	return found
}
