package convert

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// canRestrict reports whether a rule of an included file may take something away, or have something taken from it.
func canRestrict(l line) bool {
	switch l.key {
	case "ignore", "unenv", "learn", "include", "include?", "include-platform":
		return true
	case "net":
		denies := strings.HasPrefix(strings.ToUpper(withDefaults(l.value)), "DENY")
		return denies || !l.via.foreign && !strings.HasSuffix(strings.ToUpper(l.value), "OUT") || strings.HasPrefix(l.value, "${")
	}
	return !l.via.foreign && (l.key == "env" || l.key == "expose-ro")
}

// include converts include "FILE" and include-platform=PLATFORM "FILE", where PLATFORM is Python's sys.platform.
func (c *converter) include(l line) error {
	platform, quoted := "", l.value
	if l.key == "include-platform" {
		platform, quoted, _ = strings.Cut(l.value, " ")
	}
	named, opens := strings.CutPrefix(strings.TrimSpace(quoted), `"`)
	named, closes := strings.CutSuffix(named, `"`)
	if !opens || !closes || named == "" || strings.Contains(named, `"`) {
		return errors.New(`write include "FILE" or include-platform=PLATFORM "FILE"`)
	}
	via, attributes := l.via, "optional = true\n"
	if platform != "" {
		if platform = map[string]string{"linux": "linux", "darwin": "darwin", "win32": "windows"}[platform]; platform == "" {
			c.keep(l, "Sandform runs where sys.platform is linux, darwin or win32")
			return nil
		}
		via.foreign = via.foreign || platform != "linux"
		attributes += "platform = " + quote(platform) + "\n"
	}
	if !l.included() {
		via.number = l.number
		if strings.Contains(named, "${") {
			c.keep(l, "an include cannot name a variable; only what its default restricts is carried over")
		} else {
			c.add("include", l, named+".hcl", attributes)
		}
	}
	for _, source := range includedFiles(withDefaults(named), l.file) {
		if err := c.read(source, via); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func includedFiles(named, by string) []string {
	beside := filepath.Join(filepath.Dir(by), named)
	switch rest, inHome := strings.CutPrefix(named, "~/"); {
	case inHome:
		home, _ := os.UserHomeDir()
		return []string{filepath.Join(home, rest)}
	case filepath.IsAbs(named):
		return []string{named}
	case strings.Contains(named, "/"): // it starts at the working directory, which may have been the file's
		return []string{named, beside}
	}
	return []string{beside}
}

// withdraw leaves out the include that leads to a rule. Profiles only add up, so nothing could override it once converted.
func (c *converter) withdraw(overridden, by line) {
	c.drop("include", by, fmt.Sprintf("%s:%d overrides %s; merge the two by hand", by.file, by.number, overridden),
		func(e entry) bool { return e.number == overridden.via.number })
}

// settleIncluded leaves of the included files only what restricts this one. A read does that inside a write, which
// links, variables and the working directory can bring about for any two paths.
func (c *converter) settleIncluded() {
	grants := append(environmentLists(), "publish")
	if len(c.lists["write"]) == 0 {
		grants = append(grants, "read")
	}
	for _, list := range grants {
		c.lists[list] = slices.DeleteFunc(c.lists[list], entry.included)
	}
	for _, e := range c.lists["include"] {
		c.notes = append(c.notes, fmt.Sprintf("%s: convert that file too, into %s; only what can now restrict this one is carried over", e.line, e.name))
	}
}
