package sandform

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/sandform/sandform/plan"
	"github.com/sandform/sandform/sandbox"
	jssite "github.com/sandform/sandform/sandbox/js/site"
	"github.com/sandform/sandform/sandbox/process"
	"github.com/sandform/sandform/schema"
	"github.com/sandform/sandform/state"
)

// sites holds a project's connections, and its locks when it is to change.
type sites struct {
	// namedOnly does not go looking for a site that the project may have left.
	namedOnly bool
	// earlier adds the sites of the apply that a rollback returns to.
	earlier bool
	// lock, if set, is called on each site in turn before any is looked at.
	lock func(context.Context, sandbox.Runtime) error

	mutex    sync.Mutex
	visits   map[string]*visit
	runtimes map[string]sandbox.Runtime

	found []*visit        // one for each site, however many names it has
	known map[string]bool // names that need no more thought

	listed  []string // what the checkout's list had at first
	listing bool     // the list is kept up to date
	written []string // its file, if that has changed
}

// visit is one name's connection.
type visit struct {
	route
	open func() error
	look func() (*plan.Site, error)

	runtime  sandbox.Runtime
	identity string // asked only where another site could be the same
	record   *state.Record
	site     *plan.Site
}

// identified is a runtime with more than one site. Two connections to one site have one identity.
type identified interface {
	Identity(ctx context.Context) (string, error)
}

func (s *sites) visit(ctx context.Context, to route) *visit {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.visits == nil {
		s.visits, s.runtimes = map[string]*visit{}, map[string]sandbox.Runtime{}
	}
	if s.visits[to.Name] != nil {
		return s.visits[to.Name]
	}
	v := &visit{route: to}
	v.open = sync.OnceValue(func() (err error) {
		if v.runtime, err = to.connect(ctx); err == nil {
			s.mutex.Lock()
			defer s.mutex.Unlock()
			s.runtimes[to.Name] = v.runtime
		}
		return err
	})
	v.look = sync.OnceValues(func() (*plan.Site, error) {
		if err := v.open(); err != nil {
			return nil, err
		}
		site, err := plan.Look(ctx, to.Site, v.runtime)
		return site, to.blame(err)
	})
	s.visits[to.Name] = v
	return v
}

func (v *visit) read() (err error) {
	if v.site, err = v.look(); err == nil {
		v.record = v.site.Record
	}
	return err
}

// together waits for all, so that every site that fails is named.
func together(visits []*visit, do func(*visit) error) error {
	failures := make([]error, len(visits))
	var all sync.WaitGroup
	for i, v := range visits {
		all.Go(func() { failures[i] = do(v) })
	}
	all.Wait()
	return errors.Join(failures...)
}

// all reads the sites that the configuration names, and those that the project has left: any
// that a record names, this machine, and Docker until the project has a record somewhere else.
// Where two names are one site, it makes the configuration use one of them.
func (s *sites) all(ctx context.Context, config *schema.Config) (found []*plan.Site, err error) {
	s.known = map[string]bool{}
	for _, block := range config.SiteBlocks {
		s.known[block.Name] = block.Abandoned
	}
	var routes []route
	for _, name := range config.Sites {
		routes = append(routes, routeTo(config, name))
	}
	if !s.namedOnly {
		list, err := readSiteList(config)
		if s.listed = schema.SortSet(list.Projects[config.Project.Name]); err != nil {
			return nil, err
		}
	}
	mayHaveLeft := func(site string) bool { return !slices.Contains(s.listed, site) } // one that is listed has a deployment of its own
	if mayHaveLeft(schema.RuntimeProcess) && process.Holds(config.Project.Name) {
		routes = append(routes, routeTo(config, schema.RuntimeProcess))
	}
	if mayHaveLeft(schema.RuntimeJS) && jssite.Holds(config.Project.Name) {
		routes = append(routes, routeTo(config, schema.RuntimeJS))
	}
	if err := s.discover(ctx, config, routes); err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(s.found, func(v *visit) bool { return v.record.Serial > 0 }) {
		switch local := routeTo(config, schema.RuntimeDocker); {
		case len(config.UnknownSites) > 0:
			err = fmt.Errorf("%s depends on a variable that has no value; set it", config.UnknownSites[0])
		case !s.namedOnly && !s.known[local.Name] && mayHaveLeft(local.Name) && local.hasRecord(ctx):
			if err = s.discover(ctx, config, []route{local}); err == nil && slices.Contains(s.found, s.visit(ctx, local)) {
				err = refuseBorrowedEngine(config, s.visit(ctx, local))
			}
		case len(s.found) == 0:
			err = s.discover(ctx, config, []route{local.beside(defaultRuntime())})
		}
	}
	// While it waits for a lock, another apply may add a site.
	for err == nil && slices.ContainsFunc(s.found, func(v *visit) bool { return v.site == nil }) {
		if err = s.lockAndRead(ctx); err == nil {
			err = s.discover(ctx, config, nil)
		}
	}
	if err == nil {
		err = s.refuseLeaving(config)
	}
	if err == nil {
		err = s.refuseLeavingGate(ctx, config)
	}
	if s.listing = s.listing && err == nil; s.listing { // before anything is made, so that a kill leaves no site unlisted
		err = s.list(func(*visit) bool { return true })
	}
	for _, v := range s.found {
		found = append(found, v.site)
	}
	return found, err
}

// discover adds sites, and all that the records lead to. Of one that is yet to be locked it reads only the record.
func (s *sites) discover(ctx context.Context, config *schema.Config, routes []route) (err error) {
	for {
		var wave []*visit
		for _, to := range routes {
			if !s.known[to.Name] {
				s.known[to.Name], wave = true, append(wave, s.visit(ctx, to))
			}
		}
		if err := together(wave, func(v *visit) error { return v.open() }); err != nil {
			return withWayOut(err, wave)
		}
		if wave, err = s.distinct(ctx, config, wave); err != nil {
			return err
		}
		s.found = append(s.found, wave...)
		err = together(wave, func(v *visit) (err error) {
			if s.lock == nil {
				return v.read()
			}
			v.record, err = state.Read(ctx, v.runtime)
			return v.blame(err)
		})
		if err != nil {
			return err
		}
		if routes, err = s.recorded(config); len(routes) == 0 || err != nil {
			return err
		}
	}
}

func withWayOut(err error, wave []*visit) error {
	if slices.ContainsFunc(wave, func(v *visit) bool { return v.runtime == nil && v.Declared() && v.Address == "" }) {
		return fmt.Errorf("%w\nIf it is gone for good, declare it in a site block with abandoned = true", err)
	}
	return err
}

// recorded returns the sites that the records name and that are not known yet.
func (s *sites) recorded(config *schema.Config) (routes []route, err error) {
	var named []string
	for _, v := range s.found {
		if holdsProject(v.record) { // its old name may lead nowhere by now
			s.known[cmp.Or(v.record.Site, schema.RuntimeAt(v.Name))] = true
		}
		if named = append(named, v.record.Sites...); s.earlier && v.record.Previous != nil {
			previous, err := state.Decode(v.record.Previous)
			if err != nil {
				return nil, v.blame(err)
			}
			named = append(named, previous.Sites...)
		}
	}
	for _, text := range schema.SortSet(named) {
		site, err := schema.ParseSite(text)
		if err != nil {
			return nil, fmt.Errorf("the project's record names the site %q, which is not valid: %w", text, err)
		}
		if !s.known[site.Name] {
			routes = append(routes, route{schema.SiteBlock{Site: site}, config.Anchors, config.Project.Name, config})
		}
	}
	return routes, nil
}

// distinct drops the visits that are another name for a site. Among new ones, the name that stays
// is one that shares this machine's paths, or else one that means the same on any machine.
func (s *sites) distinct(ctx context.Context, config *schema.Config, wave []*visit) ([]*visit, error) {
	rank := func(v *visit) int { return slices.Index([]bool{v.runtime.Host().Shared, v.Declared(), true}, true) }
	all := slices.Concat(s.found, slices.SortedStableFunc(slices.Values(wave), func(a, b *visit) int { return rank(a) - rank(b) }))
	err := together(all, func(v *visit) (err error) {
		rival := func(other *visit) bool { return other != v && schema.RuntimeAt(other.Name) == schema.RuntimeAt(v.Name) }
		if site, tells := v.runtime.(identified); tells && v.identity == "" && slices.ContainsFunc(all, rival) {
			v.identity, err = site.Identity(ctx)
		}
		return v.blame(err)
	})
	return slices.DeleteFunc(wave, func(v *visit) bool {
		first := all[slices.IndexFunc(all, func(other *visit) bool { return other.identity == v.identity })]
		if v.identity == "" || first == v {
			return false
		}
		config.MergeSite(v.Name, first.Name)
		return true
	}), err
}

// lockAndRead locks in an order that depends on no name, so that two applies cannot each hold what the other waits for.
func (s *sites) lockAndRead(ctx context.Context) error {
	unread := slices.DeleteFunc(slices.Clone(s.found), func(v *visit) bool { return v.site != nil })
	slices.SortFunc(unread, func(a, b *visit) int {
		return cmp.Or(cmp.Compare(schema.RuntimeAt(a.Name), schema.RuntimeAt(b.Name)), cmp.Compare(a.identity, b.identity))
	})
	for _, v := range unread {
		if err := s.lock(ctx, v.runtime); err != nil {
			return v.blame(err)
		}
	}
	return together(unread, (*visit).read)
}

func (s *sites) close() {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for _, runtime := range s.runtimes {
		runtime.Close()
	}
}

// refuseUngated keeps a run from escaping the approval rule at a site where nothing has been applied, and so no rule is kept.
func refuseUngated(ctx context.Context, config *schema.Config, chosen sandbox.Runtime) error {
	if list, err := readSiteList(config); len(config.SiteBlocks) == 0 && config.Approval == nil && list.Projects[config.Project.Name] == nil {
		return err
	}
	if gate, err := state.ReadGate(ctx, chosen); gate != nil || err != nil {
		return err
	}
	if record, err := state.Read(ctx, chosen); err != nil || record.Guardrails != nil {
		return err
	}
	s := &sites{}
	defer s.close()
	found, err := s.all(ctx, config)
	// With no engine on this machine, no rule is in force on it.
	if _, left := errors.AsType[leftBehindError](err); err != nil && !left && len(config.SiteBlocks) == 0 {
		return nil
	}
	if err == nil && slices.ContainsFunc(found, func(site *plan.Site) bool { return site.Gate != nil }) {
		err = fmt.Errorf("%s has not been applied at %s, and the project needs approval for that; have it approved and applied first",
			config.OneShot.Address, config.OneShot.Site)
	}
	return err
}
