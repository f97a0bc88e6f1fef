package policy

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandform/sandform/schema"
)

func engineSockets(home string) []string {
	sockets := []string{"/var/run/docker.sock", "/var/run/docker", "/run/containerd", "/run/podman", "/run/crio", "/run/k3s", "/run/buildkit"}
	for _, runtimeDir := range []string{os.Getenv("XDG_RUNTIME_DIR"), fmt.Sprint("/run/user/", os.Getuid())} {
		if runtimeDir != "" {
			sockets = append(sockets, filepath.Join(runtimeDir, "docker.sock"), filepath.Join(runtimeDir, "podman"))
		}
	}
	for _, inHome := range []string{".docker/run", ".docker/desktop", ".colima", ".orbstack/run", ".rd/docker.sock"} {
		if path := filepath.Join(home, inHome); home != "" && exists(path) {
			sockets = append(sockets, path)
		}
	}
	return append(sockets, "/run/docker.sock", "/run/docker")
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func engineSocket(h *host, s *subject) (offences []string) {
	binds := s.spec.Sandbox.Filesystem.Binds
	if len(binds) == 0 {
		return nil
	}
	sockets := h.sockets()
	if s.host != nil {
		sockets = append(withRealPaths(s.host().Sockets()), sockets...)
	}
	for _, bind := range binds {
		source := h.anchors.Abs(bind.Source)
		info, _ := os.Stat(source)
		at := slices.IndexFunc(sockets, func(socket string) bool {
			other, err := os.Stat(socket) // a hard link is the same socket
			return overlap(source, socket) || err == nil && info != nil && os.SameFile(info, other)
		})
		// Every process's root, and so every socket, can be reached through /proc.
		if at >= 0 || source == "/proc" || holdsSocket(source) {
			offences = append(offences, fmt.Sprintf(
				"%s leads to a container engine's socket or data, even when it is read-only. Grant a narrower path.", source))
		}
	}
	return offences
}

// holdsSocket recognises an engine's files by their names, wherever it keeps them.
func holdsSocket(source string) bool {
	return slices.ContainsFunc([]string{"docker.sock", "podman.sock", "containerd.sock", "containerd/containerd.sock"}, func(name string) bool {
		return filepath.Base(source) == name || exists(filepath.Join(source, name))
	})
}

func overlap(a, b string) bool { return schema.Within(a, b) || schema.Within(b, a) }

var systemFolders = strings.Fields(`/bin /boot /dev /etc /lib /lib32 /lib64 /libx32 /proc /run /sbin /sys /usr
	/var/lib /var/run /var/spool /root/.ssh /System /Library`)

func writableSystemPath(h *host, s *subject) (offences []string) {
	for _, bind := range s.spec.Sandbox.Filesystem.Binds {
		source := h.anchors.Abs(bind.Source)
		if bind.Writable && !inProject(h.anchors, source, h.system()) &&
			slices.ContainsFunc(h.system(), func(system string) bool { return overlap(source, system) }) {
			offences = append(offences, fmt.Sprintf("Writing to %s changes the host's system. Make it read-only, or use a volume.", source))
		}
	}
	return offences
}

// inProject excuses a checkout, as CI runners and servers keep those under /usr and /var/lib.
func inProject(anchors schema.Anchors, source string, systemFolders []string) bool {
	folder := anchors.Dir
	if filepath.Base(folder) == schema.Folder {
		folder = filepath.Dir(folder)
	}
	return schema.Within(source, folder) && !slices.ContainsFunc(systemFolders, func(system string) bool { return schema.Within(system, folder) })
}

// startupInHome and startupInConfig are read as code by a shell, an editor, a desktop or a common tool when it starts.
var (
	startupInHome = strings.Fields(`.profile .bashrc .bash_profile .bash_login .bash_logout .bash_aliases .bash_completion .bashrc.d
		.zshrc .zshenv .zprofile .zlogin .zlogout .oh-my-zsh .cshrc .tcshrc .login .kshrc .pam_environment .xinitrc .xprofile .xsession .xsessionrc
		.ssh .ipython .jupyter .pythonrc .pythonrc.py .gdbinit .gitconfig .npmrc .vimrc .vim .emacs .emacs.d .tmux.conf
		.docker/config.json .docker/cli-plugins .cargo/config.toml .cargo/bin .cargo/env go/bin bin .local/bin .local/lib
		.local/share/applications .local/share/systemd .local/share/bash-completion .local/share/dbus-1
		Library/LaunchAgents`)
	startupInConfig = strings.Fields(`autostart autostart-scripts systemd environment.d plasma-workspace fish git nvim emacs direnv ipython tmux`)
)

func startupPaths(home string) (paths []string) {
	if home == "" {
		return nil
	}
	for _, name := range startupInHome {
		paths = append(paths, filepath.Join(home, name))
	}
	for _, name := range startupInConfig {
		paths = append(paths, filepath.Join(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), filepath.Join(home, ".config")), name))
	}
	for _, variable := range []string{"IPYTHONDIR", "PYTHONSTARTUP", "BASH_ENV"} {
		if path := os.Getenv(variable); filepath.IsAbs(path) {
			paths = append(paths, path)
		}
	}
	return paths
}

func writableStartupPath(h *host, s *subject) (offences []string) {
	for _, bind := range s.spec.Sandbox.Filesystem.Binds {
		if !bind.Writable {
			continue
		}
		source := h.anchors.Abs(bind.Source)
		if at := slices.IndexFunc(h.startup(), func(path string) bool { return overlap(source, path) }); at >= 0 {
			offences = append(offences, fmt.Sprintf(
				"What is written to %s is later run outside the sandbox. Make it read-only, or mount a volume there.", h.startup()[at]))
		}
	}
	return offences
}
