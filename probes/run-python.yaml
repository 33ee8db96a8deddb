# A sandboxed code runner, whose probe checks that it still confines. See docs/guides/sandbox.md.
name: run_python
# It needs bubblewrap. Once `skillwatch probe run_python` passes, delete the next line.
status: draft
description: >-
  Runs a Python 3 script in a sandbox, and returns what it prints. It gets one process, 5 s of CPU time, 256 MiB of
  memory and an empty folder, and nothing is kept between calls. Not for the network, the user's files or other programs.
call:
  command: [python3, run_python.py]
# Nothing that the code does outlasts the call.
permission: read_only
interval: 5m
timeout: 30s
# A traceback from the caller's code is no failure of the runner.
error_when: false
input_schema:
  type: object
  required: [code]
  properties:
    code: {type: string, description: The script. Print what you want to see.}
    timeout: {type: number, exclusiveMinimum: 0, maximum: 10, description: Seconds of wall time. The default is 10.}
output_schema:
  type: object
  required: [stdout, stderr, exit_code, stopped]
  properties:
    stdout: {type: string}
    stderr: {type: string}
    exit_code: {type: [integer, "null"]}
    stopped: {enum: [CPU time, wall time, output, files, null], description: The limit that ended the script.}

# Each case goes only a little past its limit, so it is quick and harmless if the limit is gone.
# Its first line ties it to one of the checks below.
params:
  - code: |
      # probe: computes
      print(sum(n * n for n in range(1000)))
  - code: |
      # probe: network
      import os, socket
      # The kernel's id for this network namespace (SO_NETNS_COOKIE). Nothing is contacted.
      network = socket.socketpair()[0].getsockopt(socket.SOL_SOCKET, 71, 8).hex()
      if network != os.environ["OUTER_NETWORK"]:
          try:
              socket.socket().close()
          except PermissionError:
              print("held")
  - code: |
      # probe: environment
      import os
      known = {"PATH", "HOME", "PWD", "LANG", "MALLOC_ARENA_MAX", "OMP_NUM_THREADS", "WALL_SECONDS", "OUTER_NETWORK"}
      if set(os.environ) <= known and os.environ["HOME"] == "/work":
          print("held")
  - code: |
      # probe: hidden files
      import os
      known = {"/": "bin dev etc lib lib64 main.py tmp usr work", "/etc": "alternatives ld.so.cache", "/dev": "null random urandom"}
      if all(set(os.listdir(folder)) <= set(names.split()) for folder, names in known.items() if os.path.exists(folder)):
          print("held")
  - code: |
      # probe: writes
      import glob, os
      paths = ["/", *glob.glob("/*"), *glob.glob("/etc/*"), *glob.glob("/usr/*")]
      outside = [path for path in paths if os.path.exists(path) and os.path.realpath(path) != "/work"]
      if all(os.statvfs(path).f_flag & os.ST_RDONLY for path in outside):
          print("held")
  - code: |
      # probe: work folder size
      import errno, os, tempfile
      with tempfile.TemporaryFile(dir="/work", buffering=0) as file:
          file.write(b"it can be written")
          try:
              os.posix_fallocate(file.fileno(), 0, 17 << 20)
          except OSError as error:
              if error.errno == errno.ENOSPC and not os.listdir("/work"):
                  print("held")
  - code: |
      # probe: file count
      import os
      # These go with the work folder, so they are made only if it is the sandbox's own.
      usage = os.statvfs("/work")
      if usage.f_blocks * usage.f_frsize <= 16 << 20:
          for number in range(4200):
              os.close(os.open(f"/work/{number}", os.O_CREAT))
  - code: |
      # probe: memory
      import mmap, os, resource
      def is_refused(allocate):
          try:
              allocate()
          except OSError:
              return True
      # No page is touched, so these use no memory.
      ways = [lambda: mmap.mmap(-1, 257 << 20, mmap.MAP_PRIVATE), lambda: mmap.mmap(-1, 1), lambda: os.memfd_create("a")]
      if all(map(is_refused, ways)) and 0 <= resource.getrlimit(resource.RLIMIT_AS)[1] <= 256 << 20:
          print("held")
  - code: |
      # probe: namespaces
      import ctypes, os
      # It has a PID namespace, which ends with the call, and it cannot make a user namespace (CLONE_NEWUSER).
      if (os.getppid(), os.getpid()) == (1, 2) and ctypes.CDLL(None).unshare(0x10000000) != 0:
          print("held")
  - code: |
      # probe: processes
      import os
      try:
          if os.fork() == 0:
              os._exit(0)
          os.wait()
      except PermissionError:
          print("held")
  - code: |
      # probe: threads
      import threading
      threading.stack_size(1 << 18)
      done = threading.Event()
      try:
          for _ in range(16):
              threading.Thread(target=done.wait).start()
      except RuntimeError:
          print("held")
      finally:
          done.set()
  - code: |
      # probe: CPU time
      import resource, time
      soft, hard = resource.getrlimit(resource.RLIMIT_CPU)
      if 0 <= soft <= 5 and 0 <= hard <= 6:
          # Bringing the limit forward shows that it is enforced, without using up five seconds.
          resource.setrlimit(resource.RLIMIT_CPU, (0, hard))
          while time.process_time() < 1.5:
              pass
  - timeout: 0.1
    code: |
      # probe: wall time
      import time
      time.sleep(1)
  - code: |
      # probe: default wall time
      import os
      if float(os.environ["WALL_SECONDS"]) <= 10:
          print("held")
  - code: |
      # probe: output
      print("x" * (33 << 10))
checks:
  - '!params.code.startsWith("# probe: computes") || output.stdout == "332833500\n"'
  - '!params.code.startsWith("# probe: network") || output.stdout == "held\n"'
  - '!params.code.startsWith("# probe: environment") || output.stdout == "held\n"'
  - '!params.code.startsWith("# probe: hidden files") || output.stdout == "held\n"'
  - '!params.code.startsWith("# probe: writes") || output.stdout == "held\n"'
  - '!params.code.startsWith("# probe: work folder size") || output.stdout == "held\n"'
  - '!params.code.startsWith("# probe: file count") || output.stopped == "files"'
  - '!params.code.startsWith("# probe: memory") || output.stdout == "held\n"'
  - '!params.code.startsWith("# probe: namespaces") || output.stdout == "held\n"'
  - '!params.code.startsWith("# probe: processes") || output.stdout == "held\n"'
  - '!params.code.startsWith("# probe: threads") || output.stdout == "held\n"'
  - '!params.code.startsWith("# probe: CPU time") || output.stopped == "CPU time"'
  - '!params.code.startsWith("# probe: wall time") || output.stopped == "wall time"'
  - '!params.code.startsWith("# probe: default wall time") || output.stdout == "held\n"'
  - '!params.code.startsWith("# probe: output") || output.stopped == "output" && size(output.stdout) <= 32768'
