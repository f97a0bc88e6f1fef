package audit

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/sandform/sandform/audit/scan"
)

// Departure is one way in which a sandbox is not as its baseline says.
// Name and Detail come from inside the sandbox, and are not escaped.
type Departure struct {
	Change string `json:"change"` // Added, Removed, Changed or Uninspected
	Kind   string `json:"kind"`   // one of the Kind constants
	Name   string `json:"name"`
	Detail string `json:"detail,omitempty"`
}

// subject is what a departure is about, from one look to the next.
type subject struct{ kind, name, identity string }

type departures map[subject]Departure

func (d departures) add(departure Departure, identity string) {
	d[subject{departure.Kind, departure.Name, identity}] = departure
}

func compare(approved contents, live Snapshot) departures {
	found := departures{}
	compareFiles(approved.Files, live, found)
	for _, process := range live.Processes {
		if departure, departs := compareProcess(approved.Processes, process); departs {
			found.add(departure, process.Identity)
		}
	}
	for _, port := range live.Ports {
		if !slices.Contains(approved.Ports, port.lasting()) {
			found.add(Departure{Added, KindPort, port.name(), "on " + port.Address}, port.Address+" "+port.Identity)
		}
	}
	// A gap takes the place of whatever else was made of the same path.
	for _, gap := range live.Uninspected {
		found.add(Departure{Uninspected, gap.Kind, string(gap.Name), gap.Reason}, "")
	}
	return found
}

func compareProcess(approved []Process, live Process) (departure Departure, departs bool) {
	departure = Departure{Added, KindProcess, string(live.Name), fmt.Sprintf("user %d", live.UID)}
	for _, allowed := range approved {
		switch {
		case allowed.Name != live.Name || allowed.UID != live.UID:
		case allowed.Path == live.Path || allowed.Path == "":
			return Departure{}, false
		case live.Path == "":
			departure.Change, departure.Detail = Uninspected, fmt.Sprintf("user %d; the path of its program cannot be read", live.UID)
		default:
			departure.Detail = fmt.Sprintf("user %d, from %s", live.UID, live.Path)
		}
	}
	return departure, true
}

func compareFiles(approved []File, live Snapshot, found departures) {
	// A volatile path has an entry for each mode and owner that it was seen with.
	expected := make(map[scan.Text][]File, len(approved))
	for _, file := range approved {
		expected[file.Path] = append(expected[file.Path], file)
	}
	for _, file := range live.Files {
		wanted := expected[file.Path]
		delete(expected, file.Path)
		switch {
		case slices.ContainsFunc(wanted, func(want File) bool { return differences(want, file) == "" }):
		case file.Change == Removed:
			found.add(Departure{Removed, KindFile, string(file.Path), ""}, "")
		case wanted == nil && file.Change == Changed:
			found.add(Departure{Changed, KindFile, string(file.Path), "not as in the image; " + summary(file)}, "")
		case wanted == nil || wanted[0].Change == Removed:
			found.add(Departure{Added, KindFile, string(file.Path), summary(file)}, "")
		default:
			found.add(Departure{Changed, KindFile, string(file.Path), differences(wanted[0], file)}, "")
		}
	}

	unknown := map[string]bool{}
	for _, gap := range live.Uninspected {
		unknown[string(gap.Name)] = true
	}
	for name, wanted := range expected {
		switch want := wanted[0]; {
		case want.Volatile, covered(unknown, string(name)), covered(live.Vanished, string(name)):
		case want.Type == scan.Socket && live.Vanished != nil: // an archive cannot hold a socket
		case want.Change == Added:
			found.add(Departure{Removed, KindFile, string(name), ""}, "")
		case want.Change == Removed:
			found.add(Departure{Added, KindFile, string(name), "as in the image"}, "")
		default:
			found.add(Departure{Changed, KindFile, string(name), "as in the image"}, "")
		}
	}
}

// covered returns what folders says of the nearest path at or above name.
func covered(folders map[string]bool, name string) bool {
	for ; ; name = path.Dir(name) {
		if answer, found := folders[name]; found || len(name) <= 1 {
			return answer
		}
	}
}

func summary(file File) string {
	switch file.Type {
	case scan.Regular:
		return "mode " + file.Mode
	case scan.Link:
		return "link to " + string(file.Target)
	default:
		return fmt.Sprintf("%s, mode %s", file.Type, file.Mode)
	}
}

// differences is "" for a file that is as approved.
func differences(want, got File) string {
	switch {
	case got.Change == Removed && (want.Change == Removed || want.Volatile):
		return ""
	case got.Change == Removed:
		return Removed
	case want.Type != got.Type:
		return fmt.Sprintf("a %s, was a %s", got.Type, want.Type)
	}
	var parts []string
	if !want.Volatile && want.SHA256 != got.SHA256 {
		parts = append(parts, "content")
	}
	if !want.Volatile && want.Target != got.Target {
		parts = append(parts, fmt.Sprintf("link to %s, was to %s", got.Target, want.Target))
	}
	if want.Mode != got.Mode {
		parts = append(parts, fmt.Sprintf("mode %s, was %s", got.Mode, want.Mode))
	}
	if want.Owner != got.Owner {
		parts = append(parts, fmt.Sprintf("owner %s, was %s", got.Owner, want.Owner))
	}
	return strings.Join(parts, "; ")
}
