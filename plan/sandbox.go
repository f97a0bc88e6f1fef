package plan

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sandform/sandform/images"
	"github.com/sandform/sandform/internal/textfile"
	"github.com/sandform/sandform/sandbox"
	"github.com/sandform/sandform/sandbox/hostfs"
	"github.com/sandform/sandform/schema"
)

// defaultUser runs a sandbox that has no better one.
const defaultUser = 65534

// planSandbox works out a sandbox's effective values, from its image, the host's
// paths and its secrets, and decides its action.
func (p *planner) planSandbox(ctx context.Context, c *Change) error {
	declared := c.Resource.Spec.Sandbox
	c.Desired = c.Resource.Spec.Clone()
	c.Request = sandbox.Request{Address: c.Address, Anchors: p.Config.Anchors}
	s := c.Desired.Sandbox
	waits := s.OnDemand && !p.oneShot
	if waits {
		c.Object, c.Entry, c.Baseline = nil, nil, nil // what is there is planned apart, for removal
	}

	var config schema.ImageConfig
	if s.Image != "" {
		config = p.takeImage(c)
		inherit(s, config)
		mountInHome(s)
	}
	layout := &hostfs.Layout{}
	if hasHostPaths(s) {
		layout = p.hostResolver().Resolve(s)
		s.Filesystem.Binds, s.Filesystem.Hidden = layout.Binds, layout.Hidden
	}
	ownerRuns, err := p.chooseUser(ctx, c, config, layout)
	if err != nil {
		return err
	}
	unreadable := p.readSnapshot(c)
	p.implyVolumes(c, config)
	p.readSeccomp(c)
	p.readSecrets(c)

	// The paths of a sandbox that another checkout applied are that checkout's.
	tolerated := p.fromIgnoredImage(ctx, c)
	elsewhere := p.elsewhere(c) && samePaths(s, c.Object.Spec.Sandbox)
	if elsewhere {
		tolerated = append(tolerated, schema.FieldPath{"filesystem", "binds"}, schema.FieldPath{"filesystem", "hidden"})
		if ownerRuns {
			tolerated = append(tolerated, schema.FieldPath{"user"})
		}
	}
	if waits {
		p.Changes = append(p.Changes, c)
	} else {
		p.decide(c, tolerated)
	}
	if c.Request.Spec = c.Desired; c.Site.Record.Resources[c.Address] != nil {
		c.Request.Supersedes = c.Site.Record.Resources[c.Address].ID
	}
	if !c.Action.Makes() && !waits {
		c.Unknown = nil
	} else if unreadable != nil {
		p.refuse(c, "snapshot", "", "%s", schema.Sentence(unreadable))
	}
	if elsewhere && !c.Action.Makes() {
		p.Unchecked = append(p.Unchecked, fmt.Sprintf("the host paths of %s, which are those of the checkout in %s", c.Address.Block(), c.Object.Anchors.Dir))
		return nil
	}
	p.checkHostPaths(c, layout)
	if len(declared.Privileges.Capabilities) > 0 && !s.User.IsRoot() && !slices.Contains(c.Unknown, "user") {
		p.refuse(c, "privileges.capabilities", "", `User %s would gain nothing from a capability. Remove it, or set user = "root".`, s.User)
	}
	return nil
}

func (p *planner) refuse(c *Change, field, item, format string, args ...any) {
	verb := "Cannot apply "
	if p.oneShot {
		verb = "Cannot run "
	}
	p.report.Fail(c.Resource.Where(field, item), verb+string(c.Address.Block()), format, args...)
}

// takeImage returns what the sandbox's image hands down. Before a Dockerfile
// build that is unknown, and the last build's stands in for it.
func (p *planner) takeImage(c *Change) schema.ImageConfig {
	s := c.Desired.Sandbox
	image := p.byKey[key{c.Site.Name, schema.ImageAt(s.Image)}]
	c.Image, s.ImageDigest = image.Image, image.Image.Digest
	if image.MustRealize() {
		c.Unknown = []string{"image_id"}
	} else {
		s.ImageID = image.Image.ID
	}
	if image.Image.Config != nil && (!image.MustRealize() || image.Image.ID == "") {
		return *image.Image.Config
	}
	c.Unknown = append(append(c.Unknown, "env", "labels", "mount"), s.Unrevealed()...)
	if image.Entry != nil && image.Entry.Image.Config != nil {
		return *image.Entry.Image.Config
	}
	return schema.ImageConfig{}
}

// inherit follows Docker: an entrypoint of the sandbox's own drops the image's command.
func inherit(s *schema.Sandbox, image schema.ImageConfig) {
	if s.Entrypoint == nil {
		if s.Entrypoint = image.Entrypoint; s.Command == nil {
			s.Command = image.Command
		}
	}
	if s.Workdir == "" && image.Workdir != "" {
		s.Workdir = schema.InnerPath(schema.CleanInner(image.Workdir))
	}
	s.StopSignal = image.StopSignal
	s.Env, s.Labels = merged(image.Env, s.Env), merged(schema.UserLabels(image.Labels), s.Labels)
	if h := image.Health; s.Health == nil && h != nil {
		const dockersDefault = schema.Duration(30 * time.Second)

		s.Health = &schema.Health{
			Command: h.Command, Interval: cmp.Or(rounded(h.Interval), dockersDefault), Timeout: cmp.Or(rounded(h.Timeout), dockersDefault),
			Retries: cmp.Or(h.Retries, 3), StartPeriod: rounded(h.StartPeriod),
		}
	} else if h != nil && s.Health.StartPeriod == 0 { // Docker cannot be told "none"
		s.Health = new(*s.Health)
		s.Health.StartPeriod = rounded(h.StartPeriod)
	}
}

// mountInHome settles the targets under ~ of a sandbox with an image, which may not say where its home is.
func mountInHome(s *schema.Sandbox) {
	if !slices.ContainsFunc(s.Mounts, func(m schema.Mount) bool { return m.Target[0] == '~' }) {
		return
	}
	s.Env, s.Mounts = merged(map[string]string{"HOME": sandbox.DefaultHome}, s.Env), slices.Clone(s.Mounts)
	for i := range s.Mounts {
		s.Mounts[i].Target = schema.MountPoint(s.Mounts[i].Target.In(schema.CleanInner(s.Env["HOME"])))
	}
	s.Mounts = schema.SortSet(s.Mounts)
}

func rounded(d schema.Duration) schema.Duration {
	return schema.Duration(time.Duration(d).Round(time.Millisecond))
}

// fromIgnoredImage lists, for a sandbox that ignores changes to its image, the fields that are as its own image would make them.
func (p *planner) fromIgnoredImage(ctx context.Context, c *Change) (paths []schema.FieldPath) {
	if c.Object == nil || !slices.ContainsFunc(c.ignored(), func(path schema.FieldPath) bool { return path[0] == "image" }) {
		return nil
	}
	stored, found, _ := c.Site.Observer.LookupImage(ctx, c.Object.Spec.Sandbox.ImageID) // without it, the differences show
	kept := c.Resource.Spec.Clone()
	inherit(kept.Sandbox, stored.Config)
	for _, name := range []string{"entrypoint", "command", "workdir", "stop_signal", "env", "labels", "health", "user"} {
		path := schema.FieldPath{name}
		same := schema.Diff(c.Object.Spec, c.Object.Spec.With([]schema.FieldPath{path}, kept)) == nil
		if found && (same || name == "user" && kept.Sandbox.User == "") {
			paths = append(paths, path)
		}
	}
	return paths
}

func merged(under, over map[string]string) map[string]string {
	if len(under) == 0 {
		return over
	}
	both := maps.Clone(under)
	maps.Copy(both, over)
	return both
}

// chooseUser settles the user's numbers, and reports whether the host's paths had a say.
func (p *planner) chooseUser(ctx context.Context, c *Change, image schema.ImageConfig, layout *hostfs.Layout) (ownerRuns bool, err error) {
	s := c.Desired.Sandbox
	if s.Runtime == schema.RuntimeJS { // a guest is no process, and has no user
		return false, nil
	}
	own := s.User != ""
	if !own {
		s.User = schema.User(image.User)
	}
	if _, _, numeric := s.User.IDs(); s.User != "" && !numeric && !p.lookUpUser(ctx, c) {
		return false, context.Cause(ctx)
	}
	if !own && (s.User == "" || s.User.IsRoot()) {
		owner, _ := layout.Owner()
		s.User, ownerRuns = cmp.Or(owner, schema.UserOf(defaultUser, defaultUser)), true
	}
	uid, gid, _ := s.User.IDs()
	s.User = schema.UserOf(uid, gid)
	return ownerRuns, nil
}

// lookUpUser turns the user's name into numbers. Until the image is there, the one that the sandbox has now stands in.
func (p *planner) lookUpUser(ctx context.Context, c *Change) (found bool) {
	s := c.Desired.Sandbox
	image := s.ImageID
	if s.Image == "" {
		p.refuse(c, "user", "", "With no image there is nowhere to look a name up. Give a number.")
		return false
	}
	if image == "" {
		if c.Unknown = append(c.Unknown, "user"); c.Object == nil {
			return false
		}
		image = c.Object.Spec.Sandbox.ImageID
	}
	user, err := images.LookupUser(ctx, c.Site.Observer, image, s.User)
	if err == nil {
		s.User = user
	} else if s.ImageID != "" {
		p.refuse(c, "user", "", "%s", schema.Sentence(err))
		c.Unknown = append(c.Unknown, "user")
	}
	return err == nil
}

// implyVolumes plans a volume for each one that the image declares and that nothing is mounted over.
func (p *planner) implyVolumes(c *Change, image schema.ImageConfig) {
	s := c.Desired.Sandbox
	for _, path := range image.Volumes {
		target := schema.CleanInner(path)
		if target == "/tmp" || slices.ContainsFunc(s.Mounts, func(m schema.Mount) bool { return string(m.Target) == target }) ||
			slices.ContainsFunc(s.Filesystem.Binds, func(b schema.Bind) bool { return p.Config.Anchors.Abs(b.Target) == target }) {
			continue
		}
		if reserved := schema.ReservedTarget(target); reserved != "" {
			p.refuse(c, "image", "", "The image declares a volume at %s, which the runtime needs for itself. Build one that does not.", reserved)
			continue
		}
		if p.oneShot || s.OnDemand { // nothing of a run is kept
			s.Mounts = schema.SortSet(append(slices.Clip(s.Mounts), schema.Mount{Target: schema.MountPoint(target), Tmpfs: s.Limits.Memory, Writable: true}))
			continue
		}
		address := c.Address.VolumeAt(target)
		volume := p.newChange(c.Site, address)
		volume.Resource = c.Resource.Implied(address, schema.Spec{Volume: &schema.Volume{Name: address.ObjectName(p.Config.Project.Name)}})
		volume.Desired = volume.Resource.Spec
		p.decide(volume, nil)
		s.Mounts = schema.SortSet(append(slices.Clip(s.Mounts), schema.Mount{Target: schema.MountPoint(target), Volume: string(address), Writable: true}))
	}
}

// readSnapshot notes the digest of the heap that the sandbox starts from. Its error matters only if the sandbox is to be made.
func (p *planner) readSnapshot(c *Change) error {
	s := c.Desired.Sandbox
	if s.Snapshot == "" {
		return nil
	}
	checker, able := c.Site.Observer.(sandbox.SnapshotChecker)
	if !able {
		return fmt.Errorf("the site %s cannot start a sandbox from a snapshot", c.Site.Name)
	}
	digest, err := checker.CheckSnapshot(p.Config.Anchors.Abs(s.Snapshot), s.Limits)
	if s.SnapshotHash = cmp.Or(s.SnapshotHash, digest); err == nil && s.SnapshotHash != digest { // a rollback brings its own
		return fmt.Errorf("the file %s is no longer as it was applied; put that version back", s.Snapshot)
	}
	return err
}

func (p *planner) readSeccomp(c *Change) {
	privileges := &c.Desired.Sandbox.Privileges
	path, own := privileges.SeccompProfile()
	if !own {
		return
	}
	var compact bytes.Buffer
	var profile struct{ DefaultAction string }
	text, err := textfile.Read(p.Config.Anchors.Abs(path))
	if err == nil {
		err = cmp.Or(json.Compact(&compact, text), json.Unmarshal(text, &profile))
	}
	if err == nil && profile.DefaultAction == "" {
		err = fmt.Errorf("%s has no defaultAction", path)
	}
	if err != nil {
		p.refuse(c, "privileges.seccomp", "", "That is not a seccomp profile: %s.", err)
	}
	c.Request.Seccomp = compact.Bytes()
	privileges.SeccompHash = schema.SeccompHash(c.Request.Seccomp)
}
