package main

import (
	"bytes"
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sandform/sandform/internal/atomicfile"
	"github.com/sandform/sandform/schema"
)

func (a *app) fmtCommand() *cobra.Command {
	var check, recursive bool
	command := &cobra.Command{
		Use: "fmt [PATH...]", Short: "Lay out *.sf.hcl and *.sfvars files, and list those that change",
		RunE: func(_ *cobra.Command, args []string) error {
			files, err := a.formattable(args, recursive)
			untidy := false
			for _, file := range files {
				changed, failure := format(file, !check)
				if err = errors.Join(err, failure); changed {
					untidy = true
					a.say("%s", shortPath(file))
				}
			}
			if err == nil && check && untidy {
				return exitCode(exitDiffers)
			}
			return err
		},
	}
	command.Flags().BoolVar(&check, "check", false, "change nothing, and exit with 2 if a file would change")
	command.Flags().BoolVar(&recursive, "recursive", false, "go into folders too")
	return command
}

func (a *app) formattable(args []string, recursive bool) (files []string, err error) {
	var roots []string
	for _, arg := range args {
		roots = append(roots, a.path(arg))
	}
	switch {
	case len(roots) > 0:
	case recursive:
		roots = []string{cmp.Or(a.source.Dir, ".")}
	default:
		location, err := a.source.Find()
		if roots = []string{location.Dir}; err != nil {
			return nil, err
		}
		if a.source.File != "" {
			roots = location.Files
		}
	}
	for _, root := range roots {
		err = errors.Join(err, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			switch {
			case err != nil:
				return err
			case entry.IsDir() && path != root && (!recursive || entry.Name() == ".git"):
				return filepath.SkipDir
			case entry.IsDir(), strings.HasSuffix(path, ".json"):
			case path == root, strings.HasSuffix(path, ".sf.hcl"), strings.HasSuffix(path, ".sfvars"):
				files = append(files, path)
			}
			return nil
		}))
	}
	return files, err
}

func format(file string, write bool) (changed bool, err error) {
	tidy, err := schema.Format(file)
	if err != nil {
		return false, err
	}
	if file, err = filepath.EvalSymlinks(file); err != nil { // so that a link stays one
		return false, err
	}
	old, err := os.ReadFile(file)
	info, statErr := os.Stat(file)
	if err = cmp.Or(err, statErr); err != nil {
		return false, err
	}
	if bytes.Contains(old, []byte("\r\n")) { // git converts these on checkout, and would again
		tidy = bytes.ReplaceAll(tidy, []byte("\n"), []byte("\r\n"))
	}
	if changed = !bytes.Equal(old, tidy); changed && write {
		err = atomicfile.Write(file, tidy, info.Mode().Perm())
	}
	return changed, err
}
