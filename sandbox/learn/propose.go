package learn

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandform/sandform/sandbox/hostfs"
	"github.com/sandform/sandform/sandbox/learn/watch"
	"github.com/sandform/sandform/schema"
)

// Grant is one rule that has been learnt.
type Grant struct {
	Attribute string // such as filesystem.read
	Value     string // a host path is absolute
	Why       string // for one that is wider than what was seen
}

// Lesson is what a run has taught.
type Lesson struct {
	Grants []Grant // the risky ones first
	// Hints are rules that may be wanted, to be written as comments.
	Hints []string
	// Unseen are host paths that it tried and was not given, each with the flag that would give it.
	Unseen []string
	// Notes say what no new rule can mend.
	Notes []string
}

// Trial is a learning run.
type Trial struct {
	Anchors  schema.Anchors
	Run      schema.Run
	Declared *schema.Sandbox // its rules without the run's
	Ran      *schema.Sandbox // with them, as planned
}

type proposal struct {
	Trial
	read, write, list map[string]string // with why
	shown, writable   map[string]bool   // during the run
	hidden            map[string]bool
	declaredReads     map[string]bool
	unseen, notes     []string
	visited, looked   []string // folders and files of which only the metadata was read
}

func (t Trial) paths(named ...[]schema.HostPath) map[string]bool {
	set := map[string]bool{}
	for _, path := range slices.Concat(named...) {
		set[t.Anchors.Abs(path)] = true
	}
	return set
}

// files works out the narrowest host paths under which the same run would work.
func (t Trial) files(recording *watch.Recording) Lesson {
	ran := t.Ran.Filesystem
	p := &proposal{
		Trial: t, read: map[string]string{}, write: map[string]string{}, list: map[string]string{},
		shown: t.paths(ran.Read, ran.Write), writable: t.paths(ran.Write), hidden: map[string]bool{},
		declaredReads: t.paths(t.Declared.Filesystem.Read),
	}
	for _, mask := range ran.Hidden {
		p.hidden[t.Anchors.Abs(mask.Target)] = true
	}
	for _, path := range hiddenPaths(t.Ran) { // a grant that lies in one of these has no mask, as it was dropped whole
		p.hidden[hostfs.Real(t.Anchors.Abs(path))] = p.hidden[hostfs.Real(t.Anchors.Abs(path))] || strings.Contains(string(path), "/")
	}
	uses := maps.Clone(recording.Paths)
	for path, use := range recording.Paths {
		if folder, bytecode, found := strings.Cut(path, "/__pycache__/"); found && use&watch.Read != 0 { // a replay reads its source instead
			module, _, _ := strings.Cut(bytecode, ".")
			uses[filepath.Join(folder, module+".py")] |= watch.Read
		}
		for hops := 0; use&watch.Run != 0 && hops < 5; hops++ { // the kernel opens these unseen
			if path = interpreterOf(path); path != "" {
				uses[path] |= watch.Run
			}
		}
	}
	for path, use := range uses {
		if strings.Contains(path, "/__pycache__") { // Python does without
			continue
		}
		if !under(p.shown, path) { // as most are, in the system's folders
			p.take(path, use, uses)
			continue
		}
		real, changesFolder := hostfs.Real(path), use&(watch.Change|watch.Make) != 0
		if changesFolder {
			real = filepath.Join(hostfs.Real(filepath.Dir(path)), filepath.Base(path))
		}
		if real == path || !p.listLinks(path) {
			p.take(path, use, uses)
		}
		if real != path {
			p.take(real, use, uses)
		}
	}
	return p.lesson(uses)
}

// listLinks shows the links on the way to a path by listing their folders, and reports whether that was possible. A grant
// that named such a link would follow it wherever a sandbox had pointed it, and so is refused once one can write there.
func (p *proposal) listLinks(path string) bool {
	links := slices.DeleteFunc(hostfs.LinksOn(path), func(link string) bool { return !under(p.shown, link) })
	if len(links) == 0 || slices.ContainsFunc(links, func(link string) bool { return !under(p.writable, filepath.Dir(link)) }) {
		return false
	}
	for _, link := range links {
		p.list[filepath.Dir(link)] = "names only: the program follows a link here"
	}
	return true
}

func (p *proposal) take(path string, use watch.Use, uses map[string]watch.Use) {
	if use&watch.Change != 0 && p.declaredReads[path] {
		p.notes = append(p.notes, "It replaces or removes "+path+", which its read keeps in place; delete that rule.")
	}
	if under(p.hidden, path) {
		if use&^(watch.Look|watch.Absent) != 0 && exists(path) {
			p.notes = append(p.notes, "It tried "+path+", which is hidden and stays so.")
		}
		return
	}
	if !under(p.shown, path) {
		if use&watch.Absent != 0 && !isSystem(path) && !strings.HasPrefix(path, "/etc/") && exists(path) && !under(p.paths(hiddenPaths(p.Ran)), path) {
			p.unseen = append(p.unseen, "-read "+path)
		}
		return
	}
	info, err := os.Stat(path)
	switch changes := use&(watch.Change|watch.Make|watch.Write) != 0; {
	case changes && !under(p.writable, path):
		if !under(p.paths(p.Ran.Filesystem.Read), filepath.Dir(path)) || use&watch.Write != 0 {
			p.unseen = append(p.unseen, "-write "+path)
		} else {
			p.unseen = append(p.unseen, "-write "+filepath.Dir(path))
		}
	case repositoryOf(path) != "" && changes && under(p.writable, repositoryOf(path)):
		p.write[repositoryOf(path)] = "git changes this repository; its hooks and config stay read-only"
	case repositoryOf(path) != "" && !changes && err == nil && under(p.shown, repositoryOf(path)):
		p.read[repositoryOf(path)] = "a repository, whose files change with each commit"
	case use&watch.Make != 0 && use&watch.Change == 0 && err == nil:
		p.write[path] = "the program makes this folder"
	case use&(watch.Change|watch.Make) != 0:
		folder := filepath.Dir(path)
		for _, err := os.Stat(folder); err != nil || uses[folder]&watch.Change != 0; _, err = os.Stat(folder) { // it was only there for a while
			if folder = filepath.Dir(folder); !under(p.writable, folder) {
				return
			}
		}
		if under(p.writable, folder) {
			p.write[folder] = "the program creates, renames or removes files here"
		}
	case err != nil:
	case changes && !info.IsDir():
		p.write[path] = ""
	case packageOf(path) != "" && under(p.shown, packageOf(path)):
		p.read[packageOf(path)] = "an installed package"
	case use&(watch.Read|watch.Run) != 0 && !info.IsDir():
		p.read[path] = ""
	case info.IsDir() && use&(watch.Entries|watch.Read) != 0:
		p.list[path] = "names only: the program lists this folder"
	case info.IsDir():
		p.visited = append(p.visited, path)
	case under(p.shown, filepath.Dir(path)):
		p.looked = append(p.looked, path)
	default: // there is no listing its folder
		p.read[path] = ""
	}
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func hiddenPaths(s *schema.Sandbox) (paths []schema.HostPath) {
	for _, pattern := range s.Filesystem.Hide {
		paths = append(paths, schema.HostPath(pattern))
	}
	return paths
}

// repositoryOf returns the .git folder that a path is in, or "".
func repositoryOf(path string) string {
	if before, _, found := strings.Cut(path, "/.git/"); found {
		return before + "/.git"
	}
	return ""
}

// PackageFolders are the names of the folders that packages are installed in.
var PackageFolders = []string{"site-packages", "dist-packages", "node_modules"}

// packageOf returns the folder of the installed package that a path is in, or "".
func packageOf(path string) string {
	for _, name := range PackageFolders {
		holder := "/" + name + "/"
		if before, rest, found := strings.Cut(path, holder); found {
			parts := strings.Split(rest, "/")
			length := 1
			if rest[0] == '@' { // a scope
				length = 2
			}
			if len(parts) > length {
				return before + holder + strings.Join(parts[:length], "/")
			}
		}
	}
	return ""
}

// interpreterOf returns what a script's first line or a program's header names, or "".
func interpreterOf(program string) string {
	if info, err := os.Stat(program); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	start := head(program, 4096)
	if line, isScript := bytes.CutPrefix(start, []byte("#!")); isScript && len(bytes.Fields(line)) > 0 {
		return filepath.Clean(string(bytes.Fields(line)[0]))
	}
	const headerSize, entrySize, interpreter = 64, 56, 3
	for at := headerSize; bytes.HasPrefix(start, []byte("\x7fELF\x02\x01")) && at+entrySize <= len(start) && at < headerSize+16*entrySize; at += entrySize {
		if offset := binary.LittleEndian.Uint64(start[at+8:]); binary.LittleEndian.Uint32(start[at:]) == interpreter && offset < uint64(len(start)) {
			name, _, _ := bytes.Cut(start[offset:], []byte{0})
			return filepath.Clean(string(name))
		}
	}
	return ""
}

func head(path string, most int64) []byte {
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	start, _ := io.ReadAll(io.LimitReader(file, most)) // what cannot be read says nothing
	return start
}

// lists returns the folders to list, given the paths that can be read.
func (p *proposal) lists(readable []string) (grants []Grant) {
	const why = "names only: the program looks at something here"
	covered, declared := map[string]bool{}, p.paths(p.Declared.Filesystem.List)
	for _, path := range readable {
		covered[path] = true
	}
	for _, file := range p.looked {
		if !under(covered, file) {
			p.list[filepath.Dir(file)] = cmp.Or(p.list[filepath.Dir(file)], why)
		}
	}
	// A folder is there anyway if it leads to a grant, or is in a listed one. The deepest come first.
	leads := map[string]bool{}
	lead := func(path string) {
		for ; !leads[path]; path = filepath.Dir(path) {
			leads[path] = true
		}
	}
	for _, path := range slices.Concat(readable, slices.Collect(maps.Keys(p.list)), slices.Collect(maps.Keys(declared))) {
		lead(path)
	}
	for _, folder := range slices.Backward(schema.SortSet(p.visited)) {
		if parent := filepath.Dir(folder); !leads[folder] && p.list[parent] == "" && !declared[parent] {
			p.list[folder] = why
			lead(folder)
		}
	}
	for _, folder := range slices.Sorted(maps.Keys(p.list)) {
		if !under(covered, folder) && !declared[folder] {
			grants = append(grants, Grant{"filesystem.list", folder, p.list[folder]})
		}
	}
	return grants
}

func (p *proposal) lesson(uses map[string]watch.Use) (l Lesson) {
	declared := p.Declared.Filesystem
	var wider []string
	add := func(attribute string, found map[string]string, already []schema.HostPath) []string {
		wider = slices.AppendSeq(wider, maps.Keys(p.paths(already)))
		kept := outermost(slices.Collect(maps.Keys(found)), wider)
		for _, path := range kept {
			l.Grants = append(l.Grants, Grant{attribute, path, found[path]})
		}
		wider = append(wider, kept...)
		return kept
	}
	written := add("filesystem.write", p.write, declared.Write)
	read := add("filesystem.read", p.read, declared.Read)
	l.Grants = append(l.Grants, p.lists(wider)...)

	p.hideUntouched(&l, written, uses)
	l.Notes = append(l.Notes, schema.SortSet(p.notes)...)
	l.Unseen = schema.SortSet(p.unseen)
	var sources []string
	for path, use := range uses {
		if use&(watch.Read|watch.Run) != 0 && packageOf(path) == "" && schema.Within(path, hostfs.ProjectFolder(p.Anchors)) ||
			slices.Contains(read, path) && slices.Contains(p.Run.Command, path) {
			sources = append(sources, path)
		}
	}
	if names := variablesIn(sources, p.Declared); len(names) > 0 {
		l.Hints = append(l.Hints, fmt.Sprintf(`pass_env = ["%s"] # its code names these; pass on those that it needs`, strings.Join(names, `", "`)))
	}
	return l
}
