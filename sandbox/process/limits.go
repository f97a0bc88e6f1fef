//go:build linux && (amd64 || arm64)

package process

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandform/sandform/sandbox/process/child"
	"github.com/sandform/sandform/schema"
	"github.com/sandform/sandform/state/local"
)

// The cgroup controllers in use.
const (
	memory = "memory"
	cpu    = "cpu"
	pids   = "pids"
)

var controllers = []string{memory, cpu, pids}

const (
	cgroupRoot   = "/sys/fs/cgroup"
	cgroupPrefix = "sandform-"
	cpuPeriod    = 100_000 // microseconds
)

// limiter is what enforces limits: a cgroup for the controllers that it has, else an rlimit, else nothing.
type limiter struct {
	// Dirs holds, by controller, the cgroup under which sandboxes get theirs.
	Dirs    map[string]string `json:"dirs,omitempty"`
	Unified bool              `json:"unified,omitempty"`
}

func findLimiter() limiter {
	membership, _ := os.ReadFile("/proc/self/cgroup") // with none, there are rlimits
	return limiterIn(cgroupRoot, string(membership))
}

func limiterIn(root, membership string) limiter {
	l := limiter{Dirs: map[string]string{}}
	for line := range strings.Lines(membership) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) < 3 {
			continue
		}
		for name := range strings.SplitSeq(fields[1], ",") {
			if dir := filepath.Join(root, name, fields[2]); slices.Contains(controllers, name) && usable(dir) {
				l.Dirs[name] = dir
			}
		}
		if fields[0] == "0" && len(l.Dirs) == 0 {
			return unifiedAbove(root, filepath.Join(root, fields[2]))
		}
	}
	return l
}

func usable(dir string) bool {
	return unix.Access(filepath.Join(dir, "cgroup.procs"), unix.W_OK) == nil && unix.Access(dir, unix.W_OK) == nil
}

// unifiedAbove looks upwards, as in v2 a cgroup with processes hands down no controller. It takes the nearest of the
// user's that hands down the most, but passes none that bounds this process: a sandbox must not escape that.
func unifiedAbove(root, own string) (best limiter) {
	for dir := own; schema.Within(dir, root); dir = filepath.Dir(dir) {
		words := func(file string) []string {
			text, _ := os.ReadFile(filepath.Join(dir, file))
			return strings.Fields(string(text))
		}
		offered := slices.DeleteFunc(words("cgroup.subtree_control"), func(name string) bool { return !slices.Contains(controllers, name) })
		if len(offered) > len(best.Dirs) && usable(dir) {
			best = limiter{Dirs: map[string]string{}, Unified: true}
			for _, name := range offered {
				best.Dirs[name] = dir
			}
		}
		if slices.ContainsFunc([][]string{words("memory.max"), words("cpu.max")}, func(limit []string) bool { return len(limit) > 0 && limit[0] != "max" }) {
			break
		}
	}
	return best
}

const byRlimit = "rlimit"

// enforcer names what enforces a controller's limit, or is "".
func (l limiter) enforcer(controller string) string {
	switch {
	case l.Dirs[controller] != "" && l.Unified:
		return "cgroup v2"
	case l.Dirs[controller] != "":
		return "cgroup v1"
	case controller == memory, controller == pids && os.Geteuid() != 0: // root is not held to RLIMIT_NPROC
		return byRlimit
	}
	return ""
}

func (l limiter) String() string {
	parts := make([]string, len(controllers))
	for i, controller := range controllers {
		parts[i] = controller + ": " + cmp.Or(l.enforcer(controller), "none")
	}
	return strings.Join(parts, ", ")
}

// rlimits returns those that stand in for missing cgroups. RLIMIT_AS would crash Node and Go.
func (l limiter) rlimits(limits schema.Limits) map[int]uint64 {
	rlimits := map[int]uint64{}
	if l.enforcer(memory) == byRlimit {
		rlimits[unix.RLIMIT_DATA] = uint64(limits.Memory)
	}
	if l.enforcer(pids) == byRlimit {
		rlimits[unix.RLIMIT_NPROC] = uint64(limits.Pids)
	}
	return rlimits
}

// parents lists each hierarchy once.
func (l limiter) parents() (dirs []string) {
	for _, controller := range controllers {
		if dir := l.Dirs[controller]; dir != "" && !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

// create makes a sandbox's cgroups, and returns them with their descriptors as a child.Launch takes them.
func (l limiter) create(name string, limits schema.Limits) (groups []child.Cgroup, descriptors []int, err error) {
	members := "tasks"
	if l.Unified {
		members = "cgroup.procs"
	}
	for _, parent := range l.parents() {
		if failure := os.Mkdir(filepath.Join(parent, name), 0o755); !errors.Is(failure, os.ErrExist) {
			err = errors.Join(err, failure)
		}
		list, listErr := unix.Open(filepath.Join(parent, name, members), unix.O_WRONLY|unix.O_CLOEXEC, 0)
		folder, folderErr := unix.Open(parent, unix.O_PATH|unix.O_CLOEXEC, 0)
		err = cmp.Or(err, listErr, folderErr)
		groups, descriptors = append(groups, child.Cgroup{Name: name, ByThread: !l.Unified}), append(descriptors, list, folder)
	}
	if err = cmp.Or(err, l.write(name, limits)); err != nil {
		child.CloseAll(descriptors)
		l.remove(name)
		return nil, nil, fmt.Errorf("making the sandbox's cgroup: %w", err)
	}
	return groups, descriptors, nil
}

func (l limiter) write(name string, limits schema.Limits) error {
	set := func(controller, file string, value int64, suffix string) error {
		if l.Dirs[controller] == "" {
			return nil
		}
		fd, err := unix.Open(filepath.Join(l.Dirs[controller], name, file), unix.O_WRONLY|unix.O_TRUNC|unix.O_CLOEXEC, 0)
		if err == nil {
			_, err = unix.Write(fd, []byte(strconv.FormatInt(value, 10)+suffix))
			unix.Close(fd)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", file, err)
		}
		return nil
	}
	// A kernel that does not count swap has no file for it, and then no swap can be asked for.
	swap := func(file string, value schema.Bytes) error {
		if err := set(memory, file, int64(value), ""); limits.Swap > 0 || !errors.Is(err, os.ErrNotExist) {
			return err
		}
		return local.UnlessMissing(set(memory, "memory.swappiness", 0, ""))
	}
	quota := int64(math.Round(limits.CPUs * cpuPeriod))
	err := set(pids, "pids.max", limits.Pids, "")
	if l.Unified {
		// v1 refuses a limit below what is in use, but v2 would kill the sandbox to meet it.
		if excess := l.memoryInUse(name) - int64(limits.Memory); excess > 0 {
			if _ = set(memory, "memory.reclaim", excess, ""); l.memoryInUse(name) > int64(limits.Memory) {
				return unix.EBUSY
			}
		}
		return errors.Join(err, set(memory, "memory.max", int64(limits.Memory), ""), swap("memory.swap.max", limits.Swap),
			set(cpu, "cpu.max", quota, " "+strconv.Itoa(cpuPeriod)))
	}
	// Memory may never exceed memory and swap together, so which goes first depends on the direction.
	bound := func() error { return set(memory, "memory.limit_in_bytes", int64(limits.Memory), "") }
	early := bound()
	err = errors.Join(err, swap("memory.memsw.limit_in_bytes", limits.Memory+limits.Swap), set(cpu, "cpu.cfs_quota_us", quota, ""))
	if early != nil {
		early = bound()
	}
	return errors.Join(err, early)
}

func (l limiter) memoryInUse(name string) int64 {
	text, _ := os.ReadFile(filepath.Join(l.Dirs[memory], name, "memory.current"))
	used, _ := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
	return used
}

// read returns limits as the kernel now has them. It counts memory in whole pages, so what rounds to the asked value is that.
func (l limiter) read(name string, limits schema.Limits) schema.Limits {
	get := func(controller, file string, otherwise int64) int64 {
		text, err := os.ReadFile(filepath.Join(l.Dirs[controller], name, file))
		if l.Dirs[controller] == "" || err != nil {
			return otherwise
		}
		first, _, _ := strings.Cut(strings.TrimSpace(string(text)), " ")
		if value, err := strconv.ParseInt(first, 10, 64); err == nil && value < math.MaxInt64/2 {
			return value
		}
		return -1
	}
	size := func(file string, asked schema.Bytes) schema.Bytes {
		if got := get(memory, file, int64(asked)); got != int64(asked)&^int64(os.Getpagesize()-1) {
			return schema.Bytes(got)
		}
		return asked
	}
	asked, quotaFile := limits, "cpu.cfs_quota_us"
	if l.Unified {
		limits.Memory, limits.Swap, quotaFile = size("memory.max", asked.Memory), size("memory.swap.max", asked.Swap), "cpu.max"
	} else {
		limits.Memory = size("memory.limit_in_bytes", asked.Memory)
		limits.Swap = max(size("memory.memsw.limit_in_bytes", asked.Memory+asked.Swap)-limits.Memory, -1)
	}
	limits.Pids = get(pids, "pids.max", asked.Pids)
	limits.CPUs = float64(max(get(cpu, quotaFile, int64(math.Round(asked.CPUs*cpuPeriod))), 0)) / cpuPeriod
	return limits
}

// remove deletes a sandbox's cgroups, unless its first process already has.
func (l limiter) remove(name string) {
	for _, parent := range l.parents() {
		_ = unix.Rmdir(filepath.Join(parent, name))
	}
}

// runCgroup names a run's cgroups after its process, so that they can be told to be left over.
func runCgroup() string { return cgroupPrefix + "run-" + strconv.Itoa(os.Getpid()) + "-" + nonce() }

// sweepRuns removes the cgroups of runs that were killed along with their first process.
func (l limiter) sweepRuns() {
	for _, parent := range l.parents() {
		left, _ := filepath.Glob(filepath.Join(parent, cgroupPrefix+"run-*"))
		for _, dir := range left {
			if pid, _ := strconv.Atoi(strings.Split(filepath.Base(dir), "-")[2]); errors.Is(unix.Kill(pid, 0), unix.ESRCH) {
				_ = unix.Rmdir(dir)
			}
		}
	}
}
