package rootfs

import (
	"path"
	"strconv"

	"github.com/sandform/sandform/audit"
	"github.com/sandform/sandform/audit/scan"
)

// pathSet is a set of clean, absolute paths.
type pathSet map[string]bool

func (s pathSet) covers(name string) bool {
	for !s[name] && len(name) > 1 {
		name = path.Dir(name)
	}
	return s[name]
}

func (s pathSet) addWithParents(name string) {
	for ; len(name) > 1; name = path.Dir(name) {
		s[name] = true
	}
}

// Snapshot compares a report with the image. It also returns the trees that look older than
// the container and yet are not the image's, as under a folder that was renamed. They were
// not read, and stay gaps until a scan takes them whole.
func (v *View) Snapshot(report scan.Report) (snapshot audit.Snapshot, unread []string) {
	snapshot.Uninspected = append(append(snapshot.Uninspected, v.Refused...), report.Gaps...)
	snapshot.Files, unread = v.diff(report)
	for _, name := range unread {
		snapshot.Uninspected = append(snapshot.Uninspected, audit.FileGap(name, "it keeps moving"))
	}
	for _, process := range report.Processes {
		identity := strconv.Itoa(process.PID) + "@" + strconv.FormatUint(process.Started, 10)
		snapshot.Processes = append(snapshot.Processes, audit.Process{
			Name: process.Name, Path: process.Path, UID: process.UID, Identity: identity,
		})
	}
	for _, port := range report.Ports {
		identity := strconv.FormatUint(port.Inode, 10)
		snapshot.Ports = append(snapshot.Ports, audit.Port{
			Protocol: port.Protocol, Number: port.Number, Address: port.Address, Identity: identity,
		})
	}
	return snapshot, unread
}

func (v *View) diff(report scan.Report) (files []audit.File, unread []string) {
	// The engine makes any folder that is missing on the way to a mount point or the working directory.
	mounts, implied := pathSet{}, pathSet{}
	implied.addWithParents(v.workdir)
	for _, mount := range append(report.Mounts, "/etc/hostname") {
		implied.addWithParents(path.Dir(mount))
	}
	for _, mount := range report.Mounts {
		mounts[mount] = mount != "/"
	}

	seen, stale := make(pathSet, len(report.Entries)), pathSet{}
	for _, entry := range report.Entries {
		name := string(entry.Path)
		if seen[name] || !path.IsAbs(name) || name == "/" {
			continue
		}
		seen[name] = true
		original, inImage := v.image.lookup(name)
		if mounts.covers(name) {
			inImage = false
		} else if entry.Old && entry.Type == scan.Regular {
			original.Content = ""
		}
		switch {
		case inImage && original == entry.Attributes:
		case mounts[name] && entry.Type == scan.Folder, isEngineFile(entry):
		case !inImage && implied[name] && entry.Attributes == scan.Attributes{Type: scan.Folder, Mode: 0o755}:
		case entry.Old:
			stale[name] = true
		case inImage:
			files = append(files, audit.FileOf(entry, audit.Changed))
		default:
			files = append(files, audit.FileOf(entry, audit.Added))
		}
	}
	for name := range stale {
		if !stale.covers(path.Dir(name)) {
			unread = append(unread, name)
		}
	}
	return append(files, v.removed(report, seen, mounts)...), unread
}

// removed returns what the image has in the listed folders and the container lacks. A folder stands for all that it held.
func (v *View) removed(report scan.Report, seen, mounts pathSet) (files []audit.File) {
	gaps := pathSet{}
	for _, gap := range report.Gaps {
		gaps[string(gap.Name)] = true
	}
	for _, entry := range report.Entries {
		if !entry.Listed || mounts.covers(string(entry.Path)) {
			continue
		}
		for _, name := range v.image.children(string(entry.Path)) {
			if !seen[name] && !mounts[name] && !gaps.covers(name) && !v.ignore.Match(name) {
				files = append(files, audit.File{Path: scan.Text(name), Change: audit.Removed})
			}
		}
	}
	return files
}

// isEngineFile recognises what the engine puts in every root, but only as the engine leaves it, so that nothing can hide there.
func isEngineFile(entry scan.Entry) bool {
	switch entry.Path {
	case "/.dockerenv", "/etc/hostname", "/etc/hosts", "/etc/resolv.conf":
		return entry.Type == scan.Regular && entry.Size == 0
	case "/etc/mtab":
		return entry.Type == scan.Link && entry.Content == "/proc/mounts"
	}
	return false
}
