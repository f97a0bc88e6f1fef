package watch

// call is a system call that names paths.
type call struct {
	amd64, arm64 int // its numbers; -1 where there is none
	paths        []operand
	// flags is the index of open's flags, which then decide the use, or of the flags in which AT_EMPTY_PATH means no path; 0 for none.
	flags int
}

// operand is a path, and what the call does to it.
type operand struct {
	folder, path int // indexes of arguments; the folder's is -1 for the working directory
	use          Use
}

const (
	opens   Use = 0
	binds   Use = -1
	removes Use = -2
	noCall      = -1
)

func plain(use Use) []operand { return []operand{{-1, 0, use}} }
func at(use Use) []operand    { return []operand{{0, 1, use}} }

var calls = []call{
	{257, 56, at(opens), 2},                                  // openat
	{262, 79, at(Look), 3},                                   // newfstatat
	{332, 291, at(Look), 2},                                  // statx
	{2, -1, plain(opens), 1},                                 // open
	{85, -1, plain(Change), 0},                               // creat
	{4, -1, plain(Look), 0},                                  // stat
	{6, -1, plain(Look), 0},                                  // lstat
	{21, -1, plain(Look), 0},                                 // access
	{269, 48, at(Look), 0},                                   // faccessat
	{439, 439, at(Look), 0},                                  // faccessat2
	{89, -1, plain(Look), 0},                                 // readlink
	{267, 78, at(Look), 0},                                   // readlinkat
	{80, 49, plain(Look), 0},                                 // chdir
	{59, 221, plain(Run), 0},                                 // execve
	{322, 281, at(Run), 0},                                   // execveat
	{76, 45, plain(Write), 0},                                // truncate
	{90, -1, plain(Write), 0},                                // chmod
	{268, 53, at(Write), 0},                                  // fchmodat
	{452, 452, at(Write), 0},                                 // fchmodat2
	{280, 88, at(Write), 0},                                  // utimensat
	{83, -1, plain(Make), 0},                                 // mkdir
	{258, 34, at(Make), 0},                                   // mkdirat
	{84, -1, plain(removes), 0},                              // rmdir
	{87, -1, plain(removes), 0},                              // unlink
	{263, 35, at(removes), 0},                                // unlinkat
	{133, -1, plain(Change), 0},                              // mknod
	{259, 33, at(Change), 0},                                 // mknodat
	{82, -1, []operand{{-1, 0, Change}, {-1, 1, Change}}, 0}, // rename
	{264, 38, []operand{{0, 1, Change}, {2, 3, Change}}, 0},  // renameat
	{316, 276, []operand{{0, 1, Change}, {2, 3, Change}}, 0}, // renameat2
	{86, -1, []operand{{-1, 0, Change}, {-1, 1, Change}}, 0}, // link
	{265, 37, []operand{{0, 1, Change}, {2, 3, Change}}, 0},  // linkat
	{88, -1, []operand{{-1, 1, Change}}, 0},                  // symlink
	{266, 36, []operand{{1, 2, Change}}, 0},                  // symlinkat
	{49, 200, []operand{{-1, 1, binds}}, 0},                  // bind
}
