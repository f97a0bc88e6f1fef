//go:build linux && (amd64 || arm64)

package process

import (
	"archive/tar"
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/sandform/sandform/audit"
	"github.com/sandform/sandform/audit/rootfs"
	"github.com/sandform/sandform/audit/scan"
	"github.com/sandform/sandform/sandbox/process/child"
	"github.com/sandform/sandform/schema"
)

// portableHome stands for the home in a baseline, which must hold for every user.
const portableHome = "/~"

// Capture reads the sandbox from outside, through a descriptor of its root.
func (s *site) Capture(ctx context.Context, id string, spec *schema.Sandbox) (audit.Snapshot, error) {
	f := s.folder(id)
	asked, err := f.load()
	if err != nil {
		return audit.Snapshot{}, err
	}
	home := ""
	if spec.Image == "" {
		home = homeOf(spec, asked.Anchors)
	}
	view, ignore, err := s.viewOf(ctx, spec, asked.Anchors, home)
	if err != nil {
		return audit.Snapshot{}, err
	}
	session, err := f.session()
	if err != nil {
		return ended(view, spec, home), nil
	}
	defer session.Close()
	if err := child.Send(session, child.Request{Root: true}); err != nil {
		return audit.Snapshot{}, err
	}
	event, descriptors, err := child.Receive[child.Event](session)
	defer child.CloseAll(descriptors)
	if err != nil || len(descriptors) != 1 {
		return audit.Snapshot{}, errNotRunning
	}
	root, err := os.OpenRoot(child.ByDescriptor(descriptors[0]))
	if err != nil {
		return audit.Snapshot{}, err
	}
	defer root.Close()

	request := scan.Request{Since: asked.Created, Ignore: ignore, SkipRoot: !spec.Filesystem.WritableRoot, OwnInit: true, Checks: event.Health}
	for _, top := range view.Whole {
		request.Whole = append(request.Whole, scan.Text(top))
	}
	ctx, cancel := context.WithTimeoutCause(ctx, scan.TimeLimit, fmt.Errorf("the scan took longer than %s", scan.TimeLimit))
	defer cancel()
	var report scan.Report
	if err := scan.Run(ctx, root, request, report.Add); err != nil {
		return audit.Snapshot{}, err
	}
	for i := range report.Entries { // the sandbox has one user, who is 0 in the image's index
		report.Entries[i].UID, report.Entries[i].GID = 0, 0
	}
	snapshot, _ := view.Snapshot(report)
	return asSeenInside(snapshot, spec.User, home), nil
}

func (s *site) viewOf(ctx context.Context, spec *schema.Sandbox, anchors schema.Anchors, home string) (*rootfs.View, []string, error) {
	// A read-only root is an overlay that nothing can write to, so no image need be compared.
	name, files := "empty", func() (io.ReadCloser, error) {
		var none bytes.Buffer
		return io.NopCloser(&none), tar.NewWriter(&none).Close()
	}
	if spec.Filesystem.WritableRoot {
		name, files = "unpacked-"+spec.ImageID, func() (io.ReadCloser, error) { return s.Files(ctx, spec.ImageID), nil }
	}
	index, err := rootfs.IndexOf(ctx, name, files)
	if err != nil {
		return nil, nil, fmt.Errorf("its image cannot be read: %w", err)
	}

	mounts := map[string]rootfs.Backing{"/tmp": rootfs.Memory, schema.HelperDir: rootfs.Memory, schema.SecretsDir: rootfs.Memory}
	rules := schema.Audit{}
	if spec.Audit != nil {
		rules = *spec.Audit
	}
	if home != "" {
		mounts[home] = rootfs.Memory
	}
	for _, m := range spec.Mounts {
		if mounts[m.Target.In(home)] = rootfs.Volume; m.Tmpfs > 0 {
			mounts[m.Target.In(home)] = rootfs.Memory
		}
	}
	for _, bind := range spec.Filesystem.Binds {
		mounts[anchors.Abs(bind.Target)] = rootfs.HostPath
	}
	rules.Ignore = slices.Clone(rules.Ignore)
	for i, pattern := range rules.Ignore {
		if strings.HasPrefix(string(pattern), "~/") && home != "" {
			rules.Ignore[i] = schema.Pattern(home) + pattern[1:]
		}
	}
	seen := &schema.Sandbox{Audit: &rules}
	workdir := string(spec.Workdir)
	if workdir == "" && home != "" {
		workdir = anchors.Dir
	}
	view := rootfs.NewView(index, rootfs.Container{Mounts: mounts, Workdir: workdir}, seen)
	if home != "" && view.Backing(home) == rootfs.Memory && !slices.Contains(view.Whole, home) {
		view.Whole = append(view.Whole, home)
	}
	return view, audit.IgnorePatterns(seen), nil
}

// ended describes a sandbox that does not run. What it had in memory went with it, and the rest is out of reach.
func ended(view *rootfs.View, spec *schema.Sandbox, home string) audit.Snapshot {
	const reason = "the sandbox is not running"
	snapshot := audit.Snapshot{Vanished: map[string]bool{portableHome: home != ""}}
	for _, top := range view.Whole {
		if snapshot.Vanished[top] = view.Backing(top) == rootfs.Memory; !snapshot.Vanished[top] {
			snapshot.Uninspected = append(snapshot.Uninspected, audit.FileGap(top, reason))
		}
	}
	if spec.Filesystem.WritableRoot {
		snapshot.Uninspected = append(snapshot.Uninspected, audit.FileGap("/", reason))
	}
	return snapshot
}

func asSeenInside(snapshot audit.Snapshot, user schema.User, home string) audit.Snapshot {
	portable := func(path *scan.Text) {
		if home != "" && schema.Within(string(*path), home) {
			*path = portableHome + (*path)[len(home):]
		}
	}
	for i := range snapshot.Files {
		if portable(&snapshot.Files[i].Path); snapshot.Files[i].Owner != "" {
			snapshot.Files[i].Owner = string(user)
		}
	}
	uid, _, _ := user.IDs()
	for i := range snapshot.Processes {
		portable(&snapshot.Processes[i].Path)
		snapshot.Processes[i].UID = uint32(uid)
	}
	return snapshot
}
