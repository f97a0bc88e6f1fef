package images

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandform/sandform/schema"
)

const (
	baselinesFolder = "baselines"
	savedPlanSuffix = ".sfplan"
)

// fixedTime dates all that is built. It is after 1980, which zip files need.
func fixedTime() time.Time { return time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC) }

// hostFile is all of a file that reaches an image.
type hostFile struct {
	name string // with slashes, relative to what was scanned
	path string // on the host
	kind byte   // a tar type
	mode int64
	link string
	size int64
	sum  [sha256.Size]byte
}

// fingerprint changes when anything that reaches the image does.
func (f *hostFile) fingerprint() string {
	return fmt.Sprintf("%q %c %o %q %x\n", f.name, f.kind, f.mode, f.link, f.sum)
}

// scanner lists a host folder in a fixed order, following no link.
type scanner struct {
	configDir string
	ignore    *ignoreRules
	files     []hostFile
}

// scan lists and hashes a folder's contents, or one file. Only source itself may be reached through a link.
func scan(ctx context.Context, source, configDir string, ignore *ignoreRules) (files []hostFile, isFolder bool, err error) {
	resolved, err := filepath.EvalSymlinks(source)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, false, fmt.Errorf("%s does not exist", source)
	} else if err != nil {
		return nil, false, err
	}
	info, err := os.Stat(resolved)
	if err != nil {
		return nil, false, err
	}
	s := scanner{configDir: configDir, ignore: ignore}
	if info.IsDir() {
		err = s.addContents(ctx, resolved, "", ignoreState{})
	} else {
		err = s.add(resolved, filepath.Base(source), info.Mode().Type())
	}
	if err != nil {
		return nil, false, err
	}
	return s.files, info.IsDir(), hashFiles(ctx, s.files, cachedAs("sums", append(ignore.patterns(), resolved)...))
}

func (s *scanner) addContents(ctx context.Context, dir, dirName string, parent ignoreState) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if s.writtenBySandform(dir, entry) {
			continue
		}
		file, name := filepath.Join(dir, entry.Name()), path.Join(dirName, entry.Name())
		ignored, state, err := s.ignore.match(name, parent)
		if err != nil {
			return err
		}
		if ignored && (!entry.IsDir() || !s.ignore.mayKeepUnder(name)) {
			continue
		}
		if err := s.add(file, name, entry.Type()); err != nil {
			return err
		}
		if !entry.IsDir() {
			continue
		}
		count := len(s.files)
		if err := s.addContents(ctx, file, name, state); err != nil {
			return err
		}
		if ignored && len(s.files) == count {
			s.files = s.files[:count-1]
		}
	}
	return nil
}

// writtenBySandform names what would otherwise change an image at every apply.
func (s *scanner) writtenBySandform(dir string, entry fs.DirEntry) bool {
	name := entry.Name()
	return dir == s.configDir && (name == PinsFile || name == schema.SitesFile || name == baselinesFolder) ||
		!entry.IsDir() && strings.HasSuffix(name, savedPlanSuffix)
}

func (s *scanner) add(hostPath, name string, kind fs.FileMode) error {
	file := hostFile{name: name, path: hostPath}
	switch {
	case strings.HasPrefix(path.Base(name), whiteoutPrefix):
		return fmt.Errorf("%q cannot go into an image, where a name that starts with %s deletes a file", hostPath, whiteoutPrefix)
	case kind.IsDir():
		file.kind, file.mode = tar.TypeDir, 0o755
	case kind.IsRegular():
		file.kind = tar.TypeReg
	case kind&fs.ModeSymlink != 0:
		link, err := os.Readlink(hostPath)
		if err != nil {
			return err
		}
		file.kind, file.mode, file.link = tar.TypeSymlink, 0o777, filepath.ToSlash(link)
	default:
		return fmt.Errorf("%q is a socket, pipe or device, which cannot go into an image; move it out of the way", hostPath)
	}
	s.files = append(s.files, file)
	return nil
}

// hashFiles sets the mode, size and sum of each regular file. It reads only those whose stamps are not among the sums in cache.
func hashFiles(ctx context.Context, files []hostFile, cache cached) error {
	known, stamps := parseSums(cache.read()), make([]stamp, len(files))
	group, ctx := errgroup.WithContext(ctx)
	var taken atomic.Int64
	var learnt atomic.Bool
	for range min(runtime.GOMAXPROCS(0), len(files)) {
		group.Go(func() (err error) {
			buffer, discard := make([]byte, bufferSize), interruptible(ctx, io.Discard)
			for i := taken.Add(1) - 1; i < int64(len(files)) && err == nil; i = taken.Add(1) - 1 {
				if files[i].kind != tar.TypeReg {
					continue
				}
				if stamps[i] = files[i].recall(known); stamps[i] != (stamp{}) {
					continue
				}
				if stamps[i], err = files[i].read(discard, buffer); stamps[i] != (stamp{}) {
					learnt.Store(true)
				}
			}
			return err
		})
	}
	err := group.Wait()
	if err == nil && learnt.Load() {
		cache.write(formatSums(stamps, files))
	}
	return err
}

// recall does for a file that is known what read would, and returns its stamp. For any other it returns none.
func (f *hostFile) recall(known sums) stamp {
	if len(known) == 0 {
		return stamp{}
	}
	info, err := os.Lstat(f.path)
	if err != nil {
		return stamp{}
	}
	now := stampOf(info)
	sum, found := known[now]
	if !found {
		return stamp{}
	}
	f.mode, f.size, f.sum = modeInImage(info), info.Size(), sum
	return now
}

// read copies a regular file to w, and sets its mode, size and sum. It returns the stamp under which that sum holds, if any.
func (f *hostFile) read(w io.Writer, buffer []byte) (before stamp, err error) {
	file, err := os.Open(f.path)
	if err != nil {
		return before, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return before, err
	}
	if staysStamped(file, info) {
		before = stampOf(info)
	}
	hash := sha256.New()
	f.mode = modeInImage(info)
	f.size, err = io.CopyBuffer(io.MultiWriter(hash, w), io.LimitReader(file, info.Size()), buffer)
	hash.Sum(f.sum[:0])
	return before, err
}

func modeInImage(info fs.FileInfo) int64 {
	if info.Mode()&0o100 != 0 {
		return 0o755
	}
	return 0o644
}

func (f *hostFile) header(name string) *tar.Header {
	if f.kind == tar.TypeDir {
		name += "/"
	}
	return &tar.Header{Typeflag: f.kind, Name: name, Linkname: f.link, Size: f.size, Mode: f.mode, ModTime: fixedTime()}
}

// writeTo adds the file to an archive, and fails unless it is still what was hashed.
func (f *hostFile) writeTo(archive *tar.Writer, name string, buffer []byte) error {
	if err := archive.WriteHeader(f.header(name)); err != nil || f.kind != tar.TypeReg {
		return err
	}
	now := *f
	_, err := now.read(archive, buffer)
	if errors.Is(err, tar.ErrWriteTooLong) || err == nil && now != *f {
		return changedSincePlan(f.path)
	}
	return err
}
