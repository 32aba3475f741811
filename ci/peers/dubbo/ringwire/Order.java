package ringwire;

import java.io.Serializable;
import java.util.Date;

public final class Order implements Serializable {
    public long id;
    public int quantity;
    public boolean paid;
    public Date created;
    public String customer;
    public String status;
    public String address;
    public String note;
}
