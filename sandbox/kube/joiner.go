package kube

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
)

// The helper reaches a pod in ConfigMaps, so that no registry has to hold it. One holds at most 1 MiB,
// which is less than any Go program, and an image need have no cat. So the joiner is spelled out here:
//
//	join TARGET PART...
//
// writes the parts to an executable file, and exits with 0, or else with the failed call's errno.

func joinerAMD64() []byte {
	return []byte(strings.Join([]string{
		"\x58\x58",                 //        pop rax; pop rax     argc and the program's name
		"\x5f",                     //        pop rdi              TARGET
		"\xbe\x41\x02\x00\x00",     //        mov esi, O_WRONLY|O_CREAT|O_TRUNC
		"\xba\xed\x01\x00\x00",     //        mov edx, 0755
		"\x6a\x02\x58\x0f\x05",     //        open
		"\x85\xc0\x78\x2c",         //        test eax, eax; js end
		"\x89\xc3",                 //        mov ebx, eax
		"\x31\xc0",                 // next:  xor eax, eax
		"\x5f",                     //        pop rdi              PART
		"\x48\x85\xff\x74\x22",     //        test rdi, rdi; jz end
		"\x31\xf6",                 //        xor esi, esi         O_RDONLY
		"\xb0\x02\x0f\x05",         //        open
		"\x85\xc0\x78\x18",         //        test eax, eax; js end
		"\x89\xc6\x89\xdf\x31\xd2", //        mov esi, eax; mov edi, ebx; xor edx, edx
		"\x41\xba\x00\x00\x10\x00", //        mov r10d, 1 MiB
		"\x6a\x28\x58\x0f\x05",     // copy:  sendfile
		"\x48\x85\xc0\x7f\xf6",     //        test rax, rax; jg copy
		"\x74\xd6",                 //        jz next
		"\xf7\xd8\x89\xc7",         // end:   neg eax; mov edi, eax
		"\x6a\x3c\x58\x0f\x05",     //        exit
	}, ""))
}

func joinerARM64() []byte {
	code, _ := binary.Append(nil, binary.LittleEndian, []uint32{
		0x910043f3, //        add  x19, sp, #16    past argc and the program's name
		0x92800c60, //        mov  x0, AT_FDCWD
		0xf8408661, //        ldr  x1, [x19], #8   TARGET
		0xd2804822, //        mov  x2, O_WRONLY|O_CREAT|O_TRUNC
		0xd2803da3, //        mov  x3, 0755
		0xd2800708, //        mov  x8, openat
		0xd4000001, //        svc
		0xb7f80240, //        tbnz x0, #63, end
		0xaa0003f4, //        mov  x20, x0
		0xd2800000, // next:  mov  x0, 0
		0xf8408661, //        ldr  x1, [x19], #8   PART
		0xb40001c1, //        cbz  x1, end
		0x92800c60, //        mov  x0, AT_FDCWD
		0xd2800002, //        mov  x2, O_RDONLY, and no offset below
		0xd2800708, //        mov  x8, openat
		0xd4000001, //        svc
		0xb7f80120, //        tbnz x0, #63, end
		0xaa0003e1, //        mov  x1, x0
		0xd2a00203, //        mov  x3, 1 MiB
		0xd28008e8, //        mov  x8, sendfile
		0xaa1403e0, // copy:  mov  x0, x20
		0xd4000001, //        svc
		0xf100001f, //        cmp  x0, 0
		0x54ffffac, //        b.gt copy
		0x54fffe20, //        b.eq next
		0xcb0003e0, // end:   neg  x0, x0
		0xd2800ba8, //        mov  x8, exit
		0xd4000001, //        svc
	})
	return code
}

// joiner returns the program for a GOARCH, as an ELF file of one segment.
func joiner(arch string) ([]byte, error) {
	var machine elf.Machine
	var code []byte
	switch arch {
	case "amd64":
		machine, code = elf.EM_X86_64, joinerAMD64()
	case "arm64":
		machine, code = elf.EM_AARCH64, joinerARM64()
	default:
		return nil, fmt.Errorf("its image is for %s, and on Kubernetes only amd64 and arm64 are supported", arch)
	}
	const base, headerSize, segmentSize = 0x400000, 64, 56
	size := uint64(headerSize + segmentSize + len(code))
	file := elf.Header64{
		Type: uint16(elf.ET_EXEC), Machine: uint16(machine), Version: uint32(elf.EV_CURRENT), Entry: base + headerSize + segmentSize,
		Phoff: headerSize, Ehsize: headerSize, Phentsize: segmentSize, Phnum: 1,
	}
	copy(file.Ident[:], append([]byte(elf.ELFMAG), byte(elf.ELFCLASS64), byte(elf.ELFDATA2LSB), byte(elf.EV_CURRENT)))
	segment := elf.Prog64{Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_R | elf.PF_X), Vaddr: base, Filesz: size, Memsz: size, Align: 1 << 16}
	var headers bytes.Buffer
	err := binary.Write(&headers, binary.LittleEndian, struct {
		elf.Header64
		elf.Prog64
	}{file, segment})
	return slices.Concat(headers.Bytes(), code), err
}
