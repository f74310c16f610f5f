/* A Modbus device on libmodbus, for tests and benchmarks.
 * Its arguments are `tcp PORT...`, `rtu+tcp PORT` or `serial PATH`.
 *
 * It is unit 1, and over TCP also unit 2. It prints each request in hex, and obeys lines on its input:
 *   set N V        holding and input register N, and whether coil and discrete input N are on
 *   hole A B       refuse to read from A up to B
 *   mute U 1|0     whether unit U ignores requests
 *   late F MS      answer the next request of function F that late
 *   lose F 0       carry out the next one, and send no reply
 *   refuse F CODE  answer the next one with that exception
 *   churn 0 0      print no more requests, and change another tenth of the registers every 100 ms
 * Each line is answered with "ok" and the number of registers that have been read.
 */
#include <fcntl.h>
#include <modbus/modbus.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { SIZE = 10000, MOST_FILES = 1000 };

static modbus_t *context;
static modbus_mapping_t *memory;
static int hole_start, hole_stop, is_churning, is_mute[256], late[256], lose[256], refuse[256];
static long registers_read;

static void obey(void) {
    char line[80], verb[16];
    int a, b;
    if (!fgets(line, sizeof line, stdin) || sscanf(line, "%15s %d %i", verb, &a, &b) != 3) exit(0);
    if (!strcmp(verb, "set")) {
        memory->tab_registers[a] = memory->tab_input_registers[a] = b;
        memory->tab_bits[a] = memory->tab_input_bits[a] = b != 0;
    }
    if (!strcmp(verb, "hole")) hole_start = a, hole_stop = b;
    if (!strcmp(verb, "mute")) is_mute[a] = b;
    if (!strcmp(verb, "late")) late[a] = b;
    if (!strcmp(verb, "lose")) lose[a] = 1;
    if (!strcmp(verb, "refuse")) refuse[a] = b;
    if (!strcmp(verb, "churn")) is_churning = 1;
    printf("ok %ld\n", registers_read);
}

static void churn(void) {
    static long done;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    long tick = now.tv_sec * 10 + now.tv_nsec / 100000000;
    for (done = done ? done : tick; done < tick; done++)
        for (int n = done % 10; n < SIZE; n += 10) memory->tab_registers[n]++;
}

/* False if the client has gone. */
static int answer(int client, int is_rtu) {
    uint8_t request[MODBUS_MAX_ADU_LENGTH];
    modbus_set_socket(context, client);
    int length = modbus_receive(context, request), at = modbus_get_header_length(context);
    if (length == 0) modbus_receive(context, request); /* It was for another unit, whose reply comes next. */
    if (length <= 0) return length == 0;
    int unit = request[at - 1], function = request[at];
    int first = request[at + 1] << 8 | request[at + 2], count = request[at + 3] << 8 | request[at + 4];
    if (is_churning) {
        churn();
    } else {
        for (int n = at - 1; n < length - 2 * is_rtu; n++) printf("%02x", request[n]);
        printf("\n");
    }
    if (is_mute[unit]) return 1;
    usleep(late[function] * 1000);
    int nowhere = lose[function] ? open("/dev/null", O_WRONLY) : -1;
    if (nowhere >= 0) modbus_set_socket(context, nowhere);
    if (unit > 2) {
        modbus_reply_exception(context, request, MODBUS_EXCEPTION_GATEWAY_TARGET);
    } else if (refuse[function]) {
        modbus_reply_exception(context, request, refuse[function]);
    } else if (function <= 4 && first < hole_stop && first + count > hole_start) {
        modbus_reply_exception(context, request, MODBUS_EXCEPTION_ILLEGAL_DATA_ADDRESS);
    } else {
        modbus_reply(context, request, length, memory);
        registers_read += function == 3 ? count : 0;
    }
    if (nowhere >= 0) close(nowhere);
    late[function] = lose[function] = refuse[function] = 0;
    return 1;
}

static int listen_on(int port) {
    struct sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
    int listener = socket(AF_INET, SOCK_STREAM, 0), yes = 1;
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
    setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes);
    if (bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, 8)) exit(1);
    return listener;
}

int main(int argc, char **argv) {
    int is_serial = !strcmp(argv[1], "serial"), is_rtu = strcmp(argv[1], "tcp") != 0;
    int listeners = is_serial ? 0 : argc - 2, used = 1;
    struct pollfd files[MOST_FILES] = {{STDIN_FILENO, POLLIN}};
    signal(SIGPIPE, SIG_IGN);
    setvbuf(stdin, NULL, _IONBF, 0);
    setvbuf(stdout, NULL, _IOLBF, 0);
    memory = modbus_mapping_new(SIZE, SIZE, SIZE, SIZE);
    context = is_rtu ? modbus_new_rtu(argv[2], 115200, 'N', 8, 1) : modbus_new_tcp("127.0.0.1", 0);
    modbus_set_slave(context, 1);
    modbus_set_response_timeout(context, 0, 10000); /* how long it waits for another unit's reply */
    if (is_serial) {
        if (modbus_connect(context)) return 1;
        files[used++] = (struct pollfd){modbus_get_socket(context), POLLIN};
    }
    for (int n = 0; n < listeners; n++) files[used++] = (struct pollfd){listen_on(atoi(argv[2 + n])), POLLIN};
    while (poll(files, used, -1) > 0) {
        if (files[0].revents) obey();
        for (int n = used - 1; n > 0; n--) {
            if (!files[n].revents) continue;
            if (n <= listeners) {
                if (used < MOST_FILES) files[used++] = (struct pollfd){accept(files[n].fd, NULL, NULL), POLLIN};
            } else if (!answer(files[n].fd, is_rtu) && !is_serial) {
                close(files[n].fd);
                files[n] = files[--used];
            }
        }
    }
    return 1;
}
