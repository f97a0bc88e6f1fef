package sandform

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/sandform/sandform/apply"
	"github.com/sandform/sandform/internal/atomicfile"
	"github.com/sandform/sandform/internal/textfile"
	"github.com/sandform/sandform/schema"
	"github.com/sandform/sandform/state"
)

// A record leads to a project's other sites, but nothing leads to a record once the configuration names none of them.
// So a checkout lists where it has applied. No other machine is connected to because that list names it.

const siteListVersion = 1

// siteList is schema.SitesFile.
type siteList struct {
	Version  int                 `json:"version"`
	Projects map[string][]string `json:"projects"`
}

func siteListPath(config *schema.Config) string {
	return filepath.Join(config.Anchors.Dir, schema.SitesFile)
}

func readSiteList(config *schema.Config) (siteList, error) {
	list := siteList{Version: siteListVersion}
	text, err := textfile.Read(siteListPath(config))
	if errors.Is(err, fs.ErrNotExist) {
		return list, nil
	} else if err != nil {
		return list, err
	}
	if err = json.Unmarshal(text, &list); list.Version > siteListVersion {
		return list, fmt.Errorf("a newer Sandform wrote %s; upgrade this one", siteListPath(config))
	} else if err == nil && list.Projects == nil {
		err = errors.New(`it has no "projects"`)
	}
	if err != nil {
		return list, fmt.Errorf("%s is damaged (%w); mend it, or delete it and apply at each site again", siteListPath(config), err)
	}
	return list, nil
}

// saveSiteList sets one project's sites. The file goes with its last project.
func saveSiteList(config *schema.Config, names []string) error {
	list, err := readSiteList(config)
	project, path := config.Project.Name, siteListPath(config)
	if err != nil || slices.Equal(names, schema.SortSet(list.Projects[project])) {
		return err
	}
	if list.Projects == nil {
		list.Projects = map[string][]string{}
	}
	if list.Projects[project] = names; len(names) == 0 {
		delete(list.Projects, project)
	}
	if len(list.Projects) == 0 {
		return os.Remove(path)
	}
	text, _ := json.MarshalIndent(list, "", "  ") // plain data
	return atomicfile.Write(path, append(text, '\n'), 0o644)
}

// needsListing is false for the sites that are looked at without being named.
func needsListing(site string) bool {
	return schema.Site{Name: site}.Declared() || site == schema.RuntimeKubernetes
}

// names returns what the list calls a site. The kubeconfig's current context is also spelled out, as it may be another by the time it is missed.
func (v *visit) names() []string {
	if cluster, tells := v.runtime.(interface{ Cluster() (string, string) }); tells && !v.Declared() {
		context, namespace := cluster.Cluster()
		return []string{v.Name, schema.RuntimeKubernetes + "://" + context + "/" + namespace}
	}
	return []string{v.Name}
}

func holdsProject(record *state.Record) bool {
	return len(record.Resources) > 0 || state.GateOf(record.Guardrails) != nil
}

// leftBehindError refuses what may be a move that would orphan a site, or else a second deployment that must leave it alone.
type leftBehindError struct{ error }

// unreached returns the listed sites that neither the configuration nor a record has led to.
func (s *sites) unreached() []string {
	return slices.DeleteFunc(slices.Clone(s.listed), func(name string) bool {
		return s.known[name] || slices.ContainsFunc(s.found, func(v *visit) bool { return slices.Contains(v.names(), name) })
	})
}

func (s *sites) refuseLeaving(config *schema.Config) error {
	left := s.unreached()
	settled := slices.ContainsFunc(s.found, func(v *visit) bool {
		return slices.Contains(s.listed, v.Name) || needsListing(v.Name) && holdsProject(v.record)
	})
	if len(left) == 0 || settled || len(config.UnknownSites) > 0 {
		return nil
	}
	if len(left) > 1 { // another entry spells it out
		left = slices.DeleteFunc(left, func(name string) bool { return name == schema.RuntimeKubernetes })
	}
	return leftBehindError{fmt.Errorf(`the project was applied at "%s", and the configuration no longer leads there
  To move it:            declare that place in a site block for one apply
  To run it at both:     add %q to its list in %s, or give each its own project name
  If that place is gone: delete it from the list`, strings.Join(left, `" and "`), s.found[0].Name, siteListPath(config))}
}

// refuseLeavingGate keeps an edit of the list, which nobody signs, from leading round an approval rule on this machine.
func (s *sites) refuseLeavingGate(ctx context.Context, config *schema.Config) error {
	if slices.ContainsFunc(s.found, func(v *visit) bool { return v.site.Gate != nil }) {
		return nil
	}
	for _, name := range s.unreached() {
		if !slices.Contains([]string{schema.RuntimeDocker, schema.RuntimeProcess, schema.RuntimeJS}, name) {
			continue
		}
		runtime, err := routeTo(config, name).connect(ctx)
		if err != nil { // it keeps no rule if it is not there
			continue
		}
		gate, err := state.ReadGate(ctx, runtime)
		runtime.Close()
		if err != nil {
			return err
		} else if gate != nil {
			return leftBehindError{fmt.Errorf(`the project needs approval at %q, so it cannot start afresh beside it
  To move it:        delete %[1]q from its list in %s
  To run it at both: give each its own project name`, name, siteListPath(config))}
		}
	}
	return nil
}

// refuseBorrowedEngine keeps a project from being taken off an engine that only DOCKER_HOST or the current context leads to.
func refuseBorrowedEngine(config *schema.Config, v *visit) error {
	if v.Name != schema.RuntimeDocker || v.runtime.Host().Shared || !holdsProject(v.record) || !slices.ContainsFunc(config.Sites, needsListing) {
		return nil
	}
	return leftBehindError{errors.New(`the project is on the engine that DOCKER_HOST or Docker's current context leads to, and the configuration names another site
  To move it:        declare that engine in a site block for one apply
  To leave it alone: unset DOCKER_HOST or change the context, or give each its own project name`)}
}

// list brings the checkout's list up to date with the sites that hold the project.
func (s *sites) list(holds func(*visit) bool) error {
	others := s.unreached()
	var names []string
	for _, v := range s.found {
		if (needsListing(v.Name) || len(others) > 0) && holds(v) {
			names = append(names, v.names()...)
		}
	}
	if len(names) == 0 && len(others) > 0 { // one deployment of several may come back
		names = s.listed
	}
	config, names := s.found[0].config, schema.SortSet(slices.Concat(others, names))
	err := saveSiteList(config, names)
	if s.written = nil; err == nil && !slices.Equal(names, s.listed) {
		s.written = []string{siteListPath(config)}
	}
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EROFS) { // a read-only checkout may still apply
		return nil
	}
	return err
}

// listAfterwards drops the sites that have turned out to hold nothing. One that cannot say stays.
func (s *sites) listAfterwards(ctx context.Context) error {
	if !s.listing || len(s.found) == 0 {
		return nil
	}
	s.listing = false
	return s.list(func(v *visit) bool {
		if record, err := state.Read(ctx, v.runtime); err != nil || holdsProject(record) {
			return true
		}
		inventory, err := v.runtime.Observe(ctx)
		return err != nil || len(inventory.Objects) > 0
	})
}

// announceList adds the list, if an apply has changed it, to the files that are to be committed.
func (s *sites) announceList(ctx context.Context, result *apply.Result) error {
	err := s.listAfterwards(context.WithoutCancel(ctx))
	if result != nil {
		result.Written = append(result.Written, s.written...)
	}
	return err
}
