# Error messages of NCCL, nccl-tests, CUDA and Open MPI, worded as in their source.
# The first entry that matches a line applies.
#
# blame:     reporter (the default) - the host that printed it
#            peer     - another host; the reporter is a victim
#            either   - either end, or the path between them
#            launch   - the job never reached the hardware, so nothing was learnt about it
# secondary: usually follows from another error, and is reported only if there is no other

prologue:
  match: 'fabverify_prologue failed'
  cause: fabverify_prologue failed
  remedy: Run the prologue by hand in a non-interactive shell on the node.
  blame: launch

ssh-refused:
  match: 'Permission denied \([a-z,-]+\)|Too many authentication failures'
  cause: mpirun cannot log in to the other nodes
  remedy: Set up SSH without a password between the nodes for this user. fabverify copies no keys.
  blame: launch

ssh-host-key:
  match: 'Host key verification failed'
  cause: SSH between the nodes stops at an unknown host key
  remedy: Add the nodes' keys to /etc/ssh/ssh_known_hosts on every node (ssh-keyscan).
  blame: launch

ssh-no-route:
  match: 'ssh: (Could not resolve hostname|connect to host)'
  cause: mpirun cannot reach the other nodes over SSH
  remedy: Set fabverify_mpi_host to the name or address by which the nodes reach each other.
  blame: launch

no-mpi-daemon:
  match: '\b(orted|prted): (command )?(not found|No such file)'
  cause: Open MPI is missing on another node
  remedy: Install the same Open MPI at the same path on every node.
  blame: launch

no-ssh-client:
  match: 'plm_(rsh|ssh)_agent'
  cause: mpirun finds no ssh program
  remedy: Install the OpenSSH client on the nodes.
  blame: launch

daemon-lost:
  match: 'daemon failed to report back|unable to reliably start one or more daemons'
  cause: mpirun could not start its daemon on another node
  remedy: Check SSH without a password between the nodes, firewalls, and that Open MPI is the same.
  blame: launch
  secondary: true

no-binary:
  match: 'unable to (launch the specified application|find the specified executable)|env: .*: No such file'
  cause: the benchmark's binary is missing on a node
  remedy: Install nccl-tests on every node, or correct fabverify_nccl_tests_dir.
  blame: launch

no-library:
  match: 'error while loading shared libraries'
  cause: a library that nccl-tests needs cannot be loaded
  remedy: Set LD_LIBRARY_PATH in fabverify_nccl_env, or load the modules in fabverify_prologue.
  blame: launch

duplicate-gpu:
  match: 'Duplicate GPU detected|Multiple Ranks are using the same GPU'
  cause: two ranks were given the same GPU
  remedy: Check CUDA_VISIBLE_DEVICES and NCCL_HOSTID, and that no node is in the inventory twice.
  blame: launch

memlock:
  match: 'Call to ibv_(reg_mr\w*|create_cq|create_qp) failed(?!.*(Bad address|Invalid argument))'
  cause: NCCL cannot pin memory, which usually means a low memlock limit
  remedy: Make memlock unlimited for the launched ranks; check with `mpirun sh -c 'ulimit -l'`.

no-interface:
  match: 'no socket interface found'
  cause: NCCL_SOCKET_IFNAME matches no interface that has an address
  remedy: Set NCCL_SOCKET_IFNAME to an interface that `ip -br addr` shows on every node.

no-gpu:
  match: 'no CUDA-capable device is detected|Invalid number of GPUs|invalid device ordinal'
  cause: the job sees fewer GPUs than it needs
  remedy: Check CUDA_VISIBLE_DEVICES, MIG mode and the container's GPU options.

mixed-networks:
  match: 'wrong type \d+ != \d+'
  cause: the hosts chose different networks
  remedy: Give every host the same NCCL settings and working RDMA devices.
  blame: either

peer-gone:
  match: 'Connection closed by remote peer|remote process exited'
  cause: another rank ended first
  remedy: Look at the other hosts' dmesg and logs; the one that reports this is the victim.
  blame: peer
  secondary: true

rank-killed:
  match: 'exited on\s*(signal \d+|$)'
  cause: a rank was killed by a signal
  remedy: Look in that node's dmesg for the out-of-memory killer, a segfault or an Xid.
  blame: either
  secondary: true

collective-timeout:
  match: 'Test timeout \(\d+s\)'
  cause: a collective hung
  remedy: Look for a frozen rank or a dead link; the host that reports the timeout is often healthy.
  blame: peer
  secondary: true
