// Package learn turns what a command was seen to do into rules, and writes them into its sandbox's block. Package watch does the seeing.
package learn

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandform/sandform/internal/userdir"
	"github.com/sandform/sandform/sandbox/hostfs"
	"github.com/sandform/sandform/schema"
)

// credentialStores are where common tools keep keys, tokens and what has been typed, under the home.
var credentialStores = strings.Fields(`.ssh .gnupg .aws .azure .kube .docker .netrc .git-credentials .npmrc .yarnrc.yml .pypirc .pgpass .my.cnf
	.vault-token .terraformrc .terraform.d .password-store .pki .mozilla .thunderbird .oci .s3cfg .boto .env .claude .claude.json .codex .colima .orbstack .rd
	.bash_history .zsh_history .python_history .psql_history .node_repl_history .cargo/credentials .cargo/credentials.toml .gem/credentials
	.m2/settings.xml .gradle/gradle.properties .config/gh .config/glab-cli .config/gcloud .config/git/credentials .config/rclone .config/op .config/sops
	.config/doctl .config/containers .config/github-copilot .config/google-chrome .config/chromium .config/BraveSoftware .local/share/keyrings Library`)

// Reach is what a command may use while it is being learnt, beyond its own rules.
type Reach struct {
	Read, Write []string
	Hide        []string
	// Covered are its own reads that lie in Write, where they could not be written, and a link would be refused.
	Covered []schema.HostPath
}

// ReachOf gives a command its working directory, its program, its arguments, and with no image most of the home. dir holds its rules.
func ReachOf(run schema.Run, s *schema.Sandbox, anchors schema.Anchors) Reach {
	var r Reach
	home := hostfs.Real(anchors.Home)
	var closed []string
	for _, store := range credentialStores {
		if path := filepath.Join(home, store); anchors.Home != "" {
			if _, err := os.Lstat(path); err == nil {
				closed, r.Hide = append(closed, hostfs.Real(path), path), append(r.Hide, path)
			}
		}
	}
	// The cache stays private, as it is in a replay, where programs can then fill it.
	cache, _ := userdir.Cache()
	own := []string{hostfs.Real(cache), hostfs.Real(userdir.State()), hostfs.Real(userdir.Config()), anchors.Dir}
	closed = append(closed, own[0], own[1], filepath.Join(home, ".cache"))
	shared := []string{"/", "/tmp", "/var", "/var/tmp", "/etc", "/usr", home}

	// A folder that holds something closed is granted entry by entry, which needs no veil.
	var read func(path string)
	read = func(path string) {
		real := hostfs.Real(path)
		info, err := os.Stat(real)
		switch {
		case err != nil, !info.IsDir() && !info.Mode().IsRegular(), isSystem(path) || path != home && slices.Contains(shared, real):
		case s.Image == "" && s.Filesystem.System && systemShows(path) && systemShows(real):
		case slices.ContainsFunc(closed, func(other string) bool { return schema.Within(real, other) }):
		case path == home || slices.ContainsFunc(closed, func(other string) bool { return schema.Within(other, real) }):
			entries, _ := os.ReadDir(path)
			for _, entry := range entries {
				if entry.Type()&os.ModeSymlink == 0 || !schema.Within(path, hostfs.Real(filepath.Join(path, entry.Name()))) {
					read(filepath.Join(path, entry.Name()))
				}
			}
		default:
			r.Read = append(r.Read, path)
		}
	}
	var write func(dir string, depth int)
	write = func(dir string, depth int) {
		holdsOwn := slices.ContainsFunc(own[:3], func(other string) bool { return schema.Within(other, dir) || schema.Within(dir, other) })
		switch {
		case slices.ContainsFunc(closed, func(other string) bool { return schema.Within(dir, other) }):
		case isSystem(dir), slices.Contains(shared, dir), schema.Within(home, dir),
			schema.Within(dir, anchors.Dir) && filepath.Base(anchors.Dir) == schema.Folder:
		case dir != anchors.Dir && !holdsOwn && hostfs.CanWrite(dir, s.Runtime == schema.RuntimeProcess):
			r.Write = append(r.Write, dir)
		case depth > 0:
			entries, _ := os.ReadDir(dir)
			for _, entry := range entries {
				if entry.IsDir() && entry.Name() != "baselines" && entry.Name()[0] != '.' {
					write(filepath.Join(dir, entry.Name()), depth-1)
				}
			}
		}
	}

	for _, dir := range []string{run.Dir, hostfs.ProjectFolder(anchors)} {
		read(dir)
		write(dir, 1)
	}
	for i, arg := range run.Command {
		if found, err := exec.LookPath(arg); i == 0 && err == nil && s.Image == "" {
			arg = found
			for _, program := range []string{found, hostfs.Real(found)} { // its installation
				if bin := filepath.Dir(program); filepath.Base(bin) == "bin" && filepath.IsAbs(bin) {
					read(filepath.Dir(bin))
				}
			}
		}
		if !filepath.IsAbs(arg) {
			arg = filepath.Join(run.Dir, arg)
		}
		if info, err := os.Stat(arg); err == nil && !info.IsDir() && i < 3 { // a script, with its modules
			read(filepath.Dir(arg))
		}
		read(arg)
	}
	if s.Image == "" && anchors.Home != "" {
		read(home)
	}
	// One that lies in another would be read-only there, or one more mount.
	r.Write = outermost(r.Write, nil)
	written := slices.Clone(r.Write)
	for _, path := range s.Filesystem.Write {
		written = append(written, anchors.Abs(path))
	}
	for _, path := range s.Filesystem.Read {
		abs := anchors.Abs(path)
		holds := func(dir string) bool { return schema.Within(abs, dir) }
		// One inside a write of its own is there to keep that part read-only.
		if slices.ContainsFunc(r.Write, holds) && !slices.ContainsFunc(written[len(r.Write):], holds) {
			r.Covered = append(r.Covered, path)
			read(hostfs.Real(abs))
		}
	}
	r.Read = outermost(r.Read, written)
	return r
}

func isSystem(path string) bool {
	const folders = "/usr/bin /usr/sbin /usr/lib /usr/lib64 /usr/share /usr/local/bin /usr/local/lib /bin /sbin /lib /lib64 /proc /sys /dev /run /var/run"
	return slices.ContainsFunc(strings.Fields(folders), func(system string) bool { return schema.Within(path, system) }) || path == "/usr/local"
}

// systemShows reports whether filesystem.system gives a path to read, as it does a toolchain in /usr/local.
func systemShows(path string) bool {
	holds := func(dir string) bool { return schema.Within(path, dir) }
	return (holds("/usr") || holds("/nix/store")) && !slices.ContainsFunc(hostfs.NotSystem, holds)
}

// outermost drops the paths that lie in another, or in one of others.
func outermost(paths, others []string) []string {
	all := map[string]bool{}
	for _, path := range slices.Concat(paths, others) {
		all[path] = true
	}
	return slices.DeleteFunc(schema.SortSet(slices.Clone(paths)), func(path string) bool {
		return slices.Contains(others, path) || under(all, filepath.Dir(path))
	})
}

// under reports whether a path is in the set, or lies in something that is.
func under(set map[string]bool, path string) bool {
	for ; !set[path]; path = filepath.Dir(path) {
		if path == filepath.Dir(path) {
			return false
		}
	}
	return true
}
