package images

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/sandform/sandform/internal/atomicfile"
	"github.com/sandform/sandform/internal/textfile"
	"github.com/sandform/sandform/internal/userdir"
	"github.com/sandform/sandform/schema"
)

const accountsVersion = 1

// accounts holds an image's /etc/passwd and /etc/group.
type accounts struct {
	Version int    `json:"version"`
	Passwd  string `json:"passwd"`
	Group   string `json:"group"`
}

// LookupUser turns the names in user into the numbers that an image gives them.
// A named user with no group gets its own from /etc/passwd.
func LookupUser(ctx context.Context, store Reader, id string, user schema.User) (schema.User, error) {
	if uid, gid, ok := user.IDs(); ok {
		return schema.UserOf(uid, gid), nil
	}
	known, err := accountsOf(ctx, store, id)
	if err != nil {
		return "", err
	}
	name, group, _ := strings.Cut(string(user), ":")
	uid, gid, ok := schema.User(name).IDs()
	if !ok {
		numbers := findAccount(known.Passwd, name, 2)
		if numbers == nil {
			return "", fmt.Errorf(`the image has no user %q in its /etc/passwd; name another, or a number such as "1000"`, name)
		}
		uid, gid = numbers[0], numbers[1]
	}
	if group == "" {
		return schema.UserOf(uid, gid), nil
	}
	if gid, _, ok = schema.User(group).IDs(); !ok {
		numbers := findAccount(known.Group, group, 1)
		if numbers == nil {
			return "", fmt.Errorf(`the image has no group %q in its /etc/group; name another, or a number such as "1000"`, group)
		}
		gid = numbers[0]
	}
	return schema.UserOf(uid, gid), nil
}

// findAccount returns the count numbers that follow a name and its password field, or nil.
func findAccount(file, name string, count int) []int {
	for line := range strings.Lines(file) {
		fields := strings.Split(strings.TrimSpace(line), ":")
		if fields[0] != name || len(fields) < 2+count {
			continue
		}
		var numbers []int
		for _, field := range fields[2 : 2+count] {
			if number, err := strconv.ParseUint(field, 10, 31); err == nil {
				numbers = append(numbers, int(number))
			}
		}
		if len(numbers) == count {
			return numbers
		}
	}
	return nil
}

// accountsOf caches what it reads, because exporting an image takes seconds and an ID never changes its meaning.
func accountsOf(ctx context.Context, store Reader, id string) (accounts, error) {
	cache, err := userdir.Cache()
	if err != nil || !isImageID(id) {
		return readAccounts(ctx, store, id)
	}
	file := filepath.Join(cache, "accounts", fmt.Sprintf("%x.json", sha256.Sum256([]byte(id))))
	var known accounts
	if data, err := os.ReadFile(file); err == nil && json.Unmarshal(data, &known) == nil && known.Version == accountsVersion {
		return known, nil
	}
	if known, err = readAccounts(ctx, store, id); err != nil {
		return known, err
	}
	if data, err := json.Marshal(known); err == nil {
		_ = atomicfile.Write(file, data, 0o600) // an unwritable cache only costs time
	}
	return known, nil
}

func readAccounts(ctx context.Context, store Reader, id string) (accounts, error) {
	known := accounts{Version: accountsVersion}
	image, err := export(ctx, store, id)
	if err != nil {
		return known, err
	}
	defer image.close()
	root, err := mergeLayers(ctx, image.layers)
	if err != nil {
		return known, err
	}
	if known.Passwd, err = readText(ctx, image.layers, root, "/etc/passwd"); err != nil {
		return known, err
	}
	known.Group, err = readText(ctx, image.layers, root, "/etc/group")
	return known, err
}

// readText returns a file of an image, or "" if it has none.
func readText(ctx context.Context, layers []opener, root *node, name string) (string, error) {
	resolved, err := root.resolve(name)
	file := root.at(resolved)
	if err != nil || !file.isRegular() {
		return "", err
	}
	var text []byte
	err = eachLayerEntry(ctx, layers[file.content.layer:][:1], func(at position, _ *tar.Header, content io.Reader) (err error) {
		if at.entry == file.content.entry {
			text, err = io.ReadAll(io.LimitReader(content, textfile.MaxSize))
		}
		return err
	})
	return string(text), err
}
